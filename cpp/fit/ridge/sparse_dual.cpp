#include "fit/ridge/sparse_dual.hpp"

#include <cmath>

namespace proxfit {
namespace {

Eigen::ArrayXd column_sizes(RidgeSystem& system) {
  return system.moments().squares.cwiseQuotient(system.data().penalties);
}

// In increasing order.
IndexList find_heavy_columns(RidgeSystem& system, double least) {
  const Design& design = system.data().design;
  const Eigen::ArrayXd sizes = column_sizes(system);
  IndexList heavy;
  std::ranges::copy_if(design.all(), std::back_inserter(heavy), [&](Index j) { return sizes[j] > least; });
  // A solve with their factor must cost less than a product does.
  const double most =
      std::min({0.6 * std::sqrt(design.entries(design.all())), work(design.rows()) / 4, 2000.0});
  std::ranges::stable_sort(heavy, std::ranges::greater(), [&](Index j) { return sizes[j]; });
  heavy.resize(std::min(count(heavy), static_cast<Index>(most)));
  std::ranges::sort(heavy);
  return heavy;
}

IndexList all_but(Indices all, const IndexList& some) {
  IndexList rest;
  rest.reserve(all.size());
  std::ranges::set_difference(all, some, std::back_inserter(rest));
  return rest;
}

}  // namespace

// Heavy columns would hide each other in a plain mean, so it is trimmed in rounds.
double typical_dual_diagonal(RidgeSystem& system) {
  const Eigen::ArrayXd sizes = column_sizes(system);
  double mean = kInfinity;
  for (int round = 0; round < 4; ++round) {
    const double trimmed = (sizes <= 2 * mean).select(sizes, 0).sum() / work(system.data().design.rows());
    mean = trimmed > 0 || round == 0 ? trimmed : mean;
  }
  return mean;
}

OuterGram::OuterGram(const RidgeData& data, const Vector& roots, Indices columns)
    : threads_(&data.threads()), singles_(Vector::Zero(count(roots))), diagonal_(singles_) {
  constexpr Index kLong = 32;
  std::vector<IndexList> by_length(kLong + 1);
  for (const Index j : columns) by_length[std::min(count(data.design.stored(j).rows), kLong)].push_back(j);
  const auto stored = static_cast<Index>(data.design.entries(columns));
  parts_.resize(stored > 8 * count(roots) + 20000 ? (stored > 2000000 ? 8 : 2) : 1);
  for (Part& part : parts_) {
    part.rows.reserve(stored / count(parts_));
    part.values.reserve(stored / count(parts_));
  }
  for (Index length = 1; length <= kLong; ++length) {
    for (const Index j : by_length[length]) {
      const StoredColumn z = data.design.stored(j);
      const double scale = 1 / std::sqrt(data.penalties[j]);
      Part& part = *std::ranges::min_element(parts_, {}, [](const Part& p) { return p.rows.size(); });
      for (Index e = 0; e < count(z.rows); ++e) {
        const double value = scale * roots[z.rows[e]] * z.values[e];
        (length == 1 ? singles_ : diagonal_)[z.rows[e]] += square(value);
        if (length == 1) continue;
        part.rows.push_back(z.rows[e]);
        part.values.push_back(value);
      }
      if (length > 1) part.ends.push_back(count(part.rows));
    }
    threads_->poll();
  }
  diagonal_ += singles_;
  cycles_ = work(5, stored);
}

Vector OuterGram::times(VectorView v) const {
  const auto add_part = [&](Index p, VectorSlot sum) { parts_[p].add_times(v.data(), sum.data()); };
  return threads_->sum(count(parts_), count(v), cycles_, add_part) + singles_.cwiseProduct(v);
}

void OuterGram::Part::add_times(const double* __restrict v, double* __restrict out) const {
  Index begin = 0;
  for (const Index end : ends) {
    double even = 0, odd = 0;
    Index e = begin;
    for (; e + 1 < end; e += 2) {
      even += values[e] * v[rows[e]];
      odd += values[e + 1] * v[rows[e + 1]];
    }
    const double amount = even + odd + (e < end ? values[e] * v[rows[e]] : 0);
    for (; begin < end; ++begin) out[rows[begin]] += amount * values[begin];
  }
}

SplitDual::SplitDual(RidgeSystem& system, double typical, double lam)
    : system_(&system),
      lam_(lam),
      heavy_(find_heavy_columns(system, 1.5 * (typical + lam))),
      light_(system.data(), system.roots(), all_but(system.data().design.all(), heavy_)) {
  const RidgeData& data = system.data();
  const Vector& lengths = light_.diagonal();
  // A long row owes much of its length to columns that other rows share, so its own diagonal overstates it.
  const Vector shares = data.weights / system.total_weight();
  inverse_diagonal_ = ((lengths.sum() * lengths.cwiseProduct(shares)).array().sqrt() + lam).inverse();

  const Index width = count(heavy_);
  auto small = factor_.grow(width + 1);
  small.setZero();
  data.design.add_gram(heavy_, Matrix(count(lengths), 0), data.weights.cwiseProduct(inverse_diagonal_), 0,
                       small, Rounding::kNone);
  small.diagonal().head(width) += data.penalties(heavy_);
  if (!data.centre) factor_.truncate(width);
  factor_.factor(Vector::Zero(factor_.size()), data.threads());
}

Vector SplitDual::precondition(const Vector& v) const {
  const Design& design = system_->data().design;
  const Vector& roots = system_->roots();
  const Index width = count(heavy_);
  Vector both(2 * count(v)), amounts(width + 1);
  auto by_row = both.tail(count(v));
  by_row = roots.cwiseProduct(inverse_diagonal_).cwiseProduct(v);
  design.correlate(heavy_, by_row, amounts.head(width));
  amounts[width] = factor_.size() > width ? by_row.sum() : 0;
  factor_.solve(amounts.head(factor_.size()));
  design.multiply(heavy_, amounts.head(width), by_row);
  by_row.array() *= roots.array();
  both.head(count(v)) = inverse_diagonal_.cwiseProduct(v - by_row - amounts[width] * roots);
  return both;
}

Vector SplitDual::times(const Vector& both) const {
  system_->data().threads().poll();
  const Index rows = count(both) / 2;
  Vector image = light_.times(both.head(rows));
  image += both.tail(rows) + lam_ * both.head(rows);
  system_->centre(image);
  return image;
}

}  // namespace proxfit
