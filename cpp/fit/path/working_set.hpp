// Chooses the coordinates that the next batch is solved on. They always make up whole blocks.
#pragma once

#include "fit/path/batch.hpp"
#include "fit/path/kkt_check.hpp"

namespace proxfit {

class WorkingSet {
 public:
  // Takes `ids` as the first set. With `everything`, the next is all coordinates.
  WorkingSet(const PathProblem& problem, const Penalty& penalty, Subproblem& subproblem, KktCheck& check,
             const IndexList& ids, bool everything);

  const Coordinates& coordinates() const { return subproblem_->coordinates(); }
  bool complete() const { return complete_ || coordinates().size() == count(place_of_); }
  // Where an id is in the set, or -1.
  Index place(Index id) const { return place_of_[id]; }

  // `next` begins with the tasks that failed in `checked`. Those, and the first new one, get their starts.
  void advance(Batch& checked, std::span<Task> next);

 private:
  void score(const Batch& checked, double target, bool moves_on);
  IndexList choose(const Batch& checked, const Vector& support, std::span<Task> next, IndexList& kept) const;
  void select(const IndexList& kept, const IndexList& added, bool inexact);

  const PathProblem& problem_;
  const Penalty& penalty_;
  Subproblem* subproblem_;
  KktCheck* check_;
  bool everything_, complete_ = false;
  IndexList place_of_;
};

}  // namespace proxfit
