#include "fit/nonconvex/branch_and_bound.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

namespace proxfit {
namespace {

constexpr Index kLanes = 8;
using Lanes = Eigen::Map<Eigen::Array<double, kLanes, 1>>;
using Sums = Eigen::Array<double, kLanes, 1>;

// What is left of a unit column is rounding once its squared norm is below this.
constexpr double kDependent = 1e-23;

// The candidates, by rows, so that a reflection treats kLanes of them at once.
struct Node {
  IndexList ids, order;  // `order` lists the places in `ids` that have been pivots
  Index rows = 0, width = 0;
  double beyond = 0;  // the residual sum of squares outside these rows
  std::vector<double> values, target, norms, dots, reflector, used;

  double& at(Index row, Index place) { return values[row * width + place]; }

  void shape(Index new_rows) {
    rows = new_rows;
    width = round_up(count(ids), kLanes);
    values.assign(rows * width, 0);
    for (auto* by_place : {&norms, &dots, &used}) by_place->assign(width, 0);
    for (auto* by_row : {&target, &reflector}) by_row->assign(rows, 0);
    order.clear();
  }

  // Applies I - reflector reflector' from row `first`, and measures the columns from row `next`.
  void update(Index first, Index next) {
    for (Index place = 0; place < width; place += kLanes) {
      Sums shares = Sums::Zero(), squares = Sums::Zero(), products = Sums::Zero();
      for (Index i = first; i < rows && next > first; ++i) shares += reflector[i] * Lanes(&at(i, place));
      if (next > first) Lanes(&at(first, place)) -= reflector[first] * shares;
      for (Index i = next; i < rows; ++i) {
        const Sums reflected = Lanes(&at(i, place)) - reflector[i] * shares;
        Lanes(&at(i, place)) = reflected;
        squares += reflected * reflected;
        products += target[i] * reflected;
      }
      Lanes(norms.data() + place) = squares;
      Lanes(dots.data() + place) = products;
    }
  }

  void pivot(Index place) {
    const Index top = count(order);
    const double head = at(top, place), length = std::copysign(std::sqrt(norms[place]), head);
    const double scale = 1 / std::sqrt(length * (length + head));
    for (Index i = top; i < rows; ++i) reflector[i] = at(i, place) * scale;
    reflector[top] += length * scale;
    const double share = (dots[place] + length * target[top]) * scale;
    for (Index i = top; i < rows; ++i) target[i] -= share * reflector[i];
    update(top, top + 1);
    order.push_back(place);
    used[place] = 1;
  }

  double residual(Index from) const {
    double sum = beyond;
    for (Index i = from; i < rows; ++i) sum += square(target[i]);
    return sum;
  }

  // How much the fit of all candidates loses without pivot j, if they are independent.
  double loss_without(Index j) {
    const Index rank = count(order);
    double size = 0, coef = 0;
    for (Index k = j; k < rank; ++k) {
      double sum = k == j ? 1 : 0;
      for (Index i = j; i < k; ++i) sum -= at(i, order[k]) * reflector[i];
      reflector[k] = sum / at(k, order[k]);
      size += square(reflector[k]);
      coef += reflector[k] * target[k];
    }
    return square(coef) / size;
  }
};

class Search {
 public:
  Search(const Vector& costs, double known, double most_cycles, ThreadPool& threads)
      : costs_(costs), best_(known), most_cycles_(most_cycles), threads_(threads) {
    for (const double cost : costs) cheapest_ = cost > 0 ? std::min(cheapest_, cost) : cheapest_;
  }

  SubsetProof run(const Matrix& table, double budget) {
    Node& root = nodes_.emplace_back();
    root.ids = first_indices(count(costs_));
    root.shape(table.rows());
    for (Index j = 0; j < count(costs_); ++j) {
      const double norm = table.col(j).norm();
      for (Index i = 0; i < root.rows && norm > 0; ++i) root.at(i, j) = table(i, j) / norm;
    }
    for (Index i = 0; i < root.rows; ++i) root.target[i] = table(i, count(costs_));
    negligible_ = 1e-26 * root.residual(0);
    visit(0, budget);
    proof_.complete = proof_.cycles <= most_cycles_;
    return proof_;
  }

 private:
  bool hopeless(double bound) const { return bound >= best_ * (1 - 1e-12) - negligible_; }

  // Pivots on the most useful independent column that costs at most `left`; on a free one, if there is any.
  bool take_best(Node& node, double left) {
    Index best = -1;
    double most = -1;
    for (Index place = 0; place < count(node.ids); ++place) {
      const double cost = costs_[node.ids[place]];
      if (node.used[place] != 0 || node.norms[place] <= kDependent || cost > left) continue;
      const double gain = cost == 0 ? kInfinity : square(node.dots[place]) / node.norms[place];
      best = gain > most ? place : best;
      most = std::max(most, gain);
    }
    if (best < 0) return false;
    proof_.cycles += work(node.rows - count(node.order) + 12, node.width) / 2 + 120;
    node.pivot(best);
    return true;
  }

  void visit(Index level, double budget) {
    if (count(nodes_) == level + 1) nodes_.emplace_back();
    Node &node = nodes_[level], &child = nodes_[level + 1];
    const Index inherited = count(included_);
    // The last child takes its parent's place, so that the depth stays below the size of a subset.
    for (bool again = true; again && proof_.cycles <= most_cycles_;) {
      again = false;
      if (proof_.cycles > next_poll_) {
        threads_.poll();
        next_poll_ = proof_.cycles + 1e6;
      }
      proof_.cycles += work(node.rows, node.width) * 2 + 400;
      node.update(0, 0);
      const Index base = count(included_);
      double left = budget;
      while (take_best(node, left)) {
        included_.push_back(node.ids[node.order.back()]);
        left -= costs_[included_.back()];
      }
      const Index depth = count(node.order);
      if (!hopeless(node.residual(depth))) {
        best_ = node.residual(depth);
        proof_.better = included_;
      }
      // Far more candidates than rows fit anything, so their bound is not worth computing.
      const bool bounded = count(node.ids) <= node.rows + 8 || node.rows <= 8;
      while (bounded && take_best(node, kInfinity)) continue;
      const Index rows = bounded ? count(node.order) : node.rows;
      const double bound = node.residual(rows);
      for (Index j = depth - 1; j >= 0 && !hopeless(bound) && costs_[included_.back()] > 0; --j) {
        left += costs_[included_.back()];
        included_.pop_back();
        if (left < 2 * cheapest_) continue;  // one more column fits, and the best was taken
        proof_.cycles += work(rows - j, rows - j + 20);
        if (count(node.order) == count(node.ids) && hopeless(bound + node.loss_without(j))) continue;
        branch(node, j, rows, child);
        again = count(included_) == base || costs_[included_.back()] == 0;
        if (again) {
          std::swap(node, child);
          break;
        }
        visit(level + 1, left);
        if (proof_.cycles > most_cycles_) break;
      }
    }
    included_.resize(inherited);
  }

  void branch(Node& node, Index j, Index rows, Node& child) {
    places_.assign(node.order.begin() + j + 1, node.order.end());
    for (Index place = 0; place < count(node.ids); ++place) {
      if (node.used[place] == 0) places_.push_back(place);
    }
    child.ids.clear();
    for (const Index place : places_) child.ids.push_back(node.ids[place]);
    child.shape(rows - j);
    child.beyond = node.residual(rows);
    for (Index i = 0; i < child.rows; ++i) {
      child.target[i] = node.target[j + i];
      for (Index k = 0; k < count(places_); ++k) child.at(i, k) = node.at(j + i, places_[k]);
    }
  }

  const Vector& costs_;
  double best_, most_cycles_;
  ThreadPool& threads_;
  double cheapest_ = kInfinity, negligible_ = 0, next_poll_ = 0;
  std::deque<Node> nodes_;  // by level
  IndexList included_, places_;
  SubsetProof proof_;
};

}  // namespace

SubsetProof search_subsets(const Matrix& table, const Vector& costs, double budget, double known,
                           double most_cycles, ThreadPool& threads) {
  return Search(costs, known, most_cycles, threads).run(table, budget);
}

}  // namespace proxfit
