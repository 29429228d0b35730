// Follows an elastic-net solution as one row fades out of the data, from one change of the support to the
// next.
//
// Leaving a row out is the same as giving it a free coefficient of its own. Every fold starts from the same
// tableau, so its only linear system has one unknown for each coefficient that has changed its state.
#pragma once

#include <optional>

#include "penalty/penalty.hpp"

namespace proxfit {

// The full fit on some candidate columns, of which the first `free` are off their kinks. With M = Z'WZ + l2,
// a coefficient's correlation is its entry of Z'Wy - M coef.
//
// A free coefficient has minus its correlation as input and its value as output; a fixed one has its value as
// input and its correlation as output. A change of the inputs moves the outputs by -matrix * change.
struct FoldTableau {
  Index free = 0;
  Matrix matrix;
  Vector coef, correlation, smooth_piece, lower, upper;
  Vector norms;      // the roots of M's diagonal
  double noise = 0;  // differences in the fit below this norm do not count
};

struct Fold {
  VectorView coupling;  // the tableau's column for the row's own coefficient
  double pivot;         // and its diagonal entry, which is `inverse_weight` less the row's leverage
  double inverse_weight;
  VectorView smooth_piece, tilts;  // the fold's penalty is kinks * |coef| + tilts * coef, apart from l2
  VectorView outputs;              // under that penalty, with the row still in and no change of state
  double residual;                 // the row's, likewise
};

class FoldHomotopy {
 public:
  explicit FoldHomotopy(const FoldTableau& tableau);

  // Returns the row's own coefficient, or nothing where rounding leaves the answer in doubt. A `guess` at the
  // coefficients, which may be empty, saves steps.
  std::optional<double> solve(const Fold& fold, const Vector& guess);
  // Of the last fold that was solved.
  void write_coef(VectorSlot coef) const;
  Index changes() const { return count(changes_); }

 private:
  // A coefficient that is not in its first state: its output is prescribed, and its input is unknown.
  struct Change {
    Index at;
    double output, baseline;  // the input is measured from the baseline
  };
  struct Event {
    Index at;
    double fraction;  // of the way that is left
    bool upward;
  };

  void start();
  void jump_to(const Vector& guess);
  std::optional<double> follow();
  bool aim();
  std::optional<Event> next_event() const;
  void fix(Index j, double value);
  void release(Index j, bool upward);
  void toggle(Index j, double prescribed, double previous);
  void append(const Change& change);
  void remove(Index place);
  void rebuild();
  double clamp_pivot(double pivot, double least);
  double entry(Index a, Index b) const;

  const FoldTableau& tableau_;
  const Fold* fold_ = nullptr;

  // Some linear term makes any point within the limits optimal, and the path takes that term away.
  // What is watched is the value of a free coefficient, and the correlation of a fixed one.
  Vector now_, goal_, low_, high_, one_minus_h_;
  Vector held_;     // the other of the two, at the goal
  Vector signs_;    // of a free coefficient; NaN for a fixed one
  Vector outputs_;  // at the goal, with the unknown inputs at zero
  double residual_ = 0;

  std::vector<Change> changes_;  // the first is the row's own coefficient
  Matrix inverse_;               // of the tableau on the changes
  Vector inputs_, scratch_;
  bool singular_ = false;

  // Before any fold has changed them.
  Vector first_now_, first_signs_, first_one_minus_h_, floor_, ceiling_, floor_sign_, ceiling_sign_, tilted_;
};

}  // namespace proxfit
