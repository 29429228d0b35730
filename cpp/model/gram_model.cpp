#include "model/quadratic.hpp"

namespace proxfit {

GramModel::GramModel(const Coordinates& coordinates, const Hessian& hessian, bool low_precision)
    : Quadratic(coordinates, hessian), low_precision_(low_precision) {
  follow({});
}

void GramModel::follow(const IndexList& kept) {
  const View old = matrix();
  Buffer<double> previous;
  if (const Index size = coordinates_->size() + 1; size > stride_) {
    stride_ = (blocks_of(kept.empty() ? size : size + std::min<Index>(size / 2, 128 + size / 8), 8) | 1) * 8;
    previous = std::exchange(memory_, Buffer<double>(stride_ * stride_));
  }
  View now = leading(count(kept));
  if (now.data() != old.data() || now.rows() < old.rows()) {
    for (Index j = 0; j < count(kept); ++j) {
      for (Index i = 0; i < count(kept); ++i) now(i, j) = old(kept[i], kept[j]);
    }
  }
  if (count(kept) < coordinates_->size()) pins_.resize(0);
  compute(count(kept));
}

// The last row of `out` belongs to a column of ones.
void GramModel::weighted_gram(const Vector& weights, Index known, MatrixSlot out) const {
  const Design& design = coordinates_->design();
  const Matrix none(design.rows(), 0);
  const Index added = out.rows() - known;
  if (low_precision_) {
    Buffer<float> memory;
    auto narrow = memory.table(out.rows(), out.rows());
    narrow.setZero();
    design.add_gram(coordinates_->distinct_columns(), none, weights, known, narrow, Rounding::kShort);
    out.bottomRows(added) = narrow.bottomRows(added).cast<double>();
    finish_gram<double>(out, weights.sum(), false);
    out.diagonal().tail(added) *= 1 + 1e-5;
  } else {
    out.bottomRows(added).setZero();
    design.add_gram(coordinates_->distinct_columns(), none, weights, known, out, Rounding::kNone);
  }
}

// Fills the matrix, one pair of outputs at a time. Returns the intercepts' sums. Each coupled pair adds a
// Gram matrix in the difference of its two outputs, so no rounding can give curvature to what all outputs
// share.
Matrix GramModel::gram_of_outputs() {
  const Coordinates& coordinates = *coordinates_;
  const Index width = count(coordinates.distinct_columns()), outputs = coordinates.outputs();
  std::vector<IndexList> of_output(outputs);
  for (Index k = 0; k < outputs; ++k) of_output[k] = coordinates.of_output(k).first;
  View gram = leading(coordinates.size());
  gram.setZero();
  Matrix sums = Matrix::Zero(outputs, coordinates.size()), block(width + 1, width + 1);
  const auto add = [&](Index k, Index l, double sign) {
    for (const Index j : of_output[l]) {
      sums(k, j) += sign * block(width, coordinates.place(j));
      for (const Index i : of_output[k])
        gram(i, j) += sign * block(coordinates.place(i), coordinates.place(j));
    }
  };
  for (Index k = 0; k < outputs; ++k) {
    if (!hessian_->coupled()) {
      if (k == 0 || hessian_->pair_weights(k, k) != hessian_->pair_weights(k - 1, k - 1))
        weighted_gram(hessian_->pair_weights(k, k), 0, block);
      mirror_lower(block);
      add(k, k, 1);
    }
    for (Index l = 0; l < k && hessian_->coupled(); ++l) {
      weighted_gram(-hessian_->pair_weights(k, l), 0, block);
      mirror_lower(block);
      add(k, k, 1);
      add(l, l, 1);
      add(k, l, -1);
      add(l, k, -1);
    }
  }
  return sums;
}

void GramModel::compute(Index known) {
  const Index size = coordinates_->size();
  View gram = leading(size);
  if (known < size) {
    Matrix sums;
    if (coordinates_->outputs() > 1) {
      known = 0;
      sums = gram_of_outputs();
    } else {
      weighted_gram(hessian_->pair_weights(0, 0), known, leading(size + 1));
      sums = leading(size + 1).row(size).head(size);
    }
    if (hessian_->centred()) {
      for (Index i = 0; i < size; ++i) hessian_->whiten(sums.col(i));
      const Matrix by_output = sums.transpose();
      for (Index j = 0; j < size; ++j) {
        const Index below = size - std::max(j, known);
        for (Index k = 0; k < sums.rows(); ++k)
          gram.col(j).tail(below) -= sums(k, j) * by_output.col(k).tail(below);
      }
    }
    mirror_lower(gram, known);
  }
  diagonal_ = gram.diagonal().cwiseMax(0);
}

bool GramModel::pin_output_sums() {
  if (!hessian_->coupled() || pins_.size() > 0) return false;
  const Coordinates& coordinates = *coordinates_;
  std::vector<IndexList> of_column(coordinates.distinct_columns().size());
  for (Index i = 0; i < coordinates.size(); ++i) of_column[coordinates.place(i)].push_back(i);
  pins_.setZero(count(of_column));
  View gram = matrix();
  for (Index j = 0; j < count(of_column); ++j) {
    const IndexList& own = of_column[j];
    if (count(own) < coordinates.outputs()) continue;
    pins_[j] = diagonal_(own).minCoeff() / work(count(own));
    gram(own, own).array() += pins_[j];
  }
  diagonal_ = gram.diagonal().cwiseMax(0);
  return true;
}

std::pair<Vector, double> GramModel::pinned_part(const Vector& direction) const {
  Vector sums = Vector::Zero(count(pins_));
  for (Index i = 0; i < count(direction); ++i) sums[coordinates_->place(i)] += direction[i];
  const Vector terms = pins_.cwiseProduct(sums);
  return {Vector::NullaryExpr(count(direction), [&](Index i) { return terms[coordinates_->place(i)]; }),
          terms.dot(sums)};
}

std::pair<Vector, double> GramModel::times_by_columns(const Vector& direction) const {
  const Hessian::Move move = hessian_->move(*coordinates_, direction, 2);
  Vector image = coordinates_->correlate(move.weighed);
  if (pins_.size() == 0) return {std::move(image), move.energy};
  const auto [pinned, energy] = pinned_part(direction);
  return {image + pinned, move.energy + energy};
}

void GramModel::update(const Vector& up, const Vector& down) {
  View gram = matrix();
  for (Index j = 0; j < count(up); ++j) gram.col(j) += up[j] * up - down[j] * down;
  diagonal_ = gram.diagonal().cwiseMax(0);
}

void GramModel::anchor(const Vector& coef, const Vector& correlation, const Matrix& /*residual*/) {
  coef_ = coef;
  correlation_ = correlation;
  if (pins_.size() > 0) correlation_ -= pinned_part(coef).first;
}

void GramModel::set(Index i, double value) {
  correlation_ -= (value - coef_[i]) * matrix().col(i);
  coef_[i] = value;
}

void GramModel::move(const Vector& coef, const Vector& step) {
  correlation_ -= times(step);
  coef_ = coef;
}

double GramModel::try_move(const Vector& coef, double allowed) {
  const Vector step = coef - coef_;
  Vector image = times(step);
  // The matrix has too few digits for a step in which the columns all but cancel.
  if (!low_precision_ && square(step.cwiseAbs().dot(diagonal_.cwiseSqrt())) > 1e7 * step.dot(image))
    image = times_by_columns(step).first;
  const double change = step.dot(image / 2 - correlation_);
  if (!(change < allowed)) return kInfinity;
  correlation_ -= image;
  coef_ = coef;
  return change;
}

double GramModel::move_by_columns(const Vector& coef, const Vector& step) {
  const auto [image, energy] = times_by_columns(step);
  correlation_ -= image;
  coef_ = coef;
  return std::sqrt(energy);
}

Vector GramModel::times(const Vector& direction) const {
  const View gram = matrix();
  if (count(direction) <= 256 && (direction.array() != 0).count() * 2 > count(direction))
    return gram * direction;
  IndexList used;
  used.reserve(direction.size());
  for (Index i = 0; i < count(direction); ++i) {
    if (direction[i] != 0) used.push_back(i);
  }
  const double cycles = work(gram.rows(), count(used)) / 3;
  const Index parts = cycles > 4e4 ? 4 : 1;
  return coordinates_->design().threads().sum(parts, gram.rows(), cycles, [&](Index part, VectorSlot sum) {
    const auto term = [&](Index k) { return direction[used[k]] * gram.col(used[k]); };
    Index k = part * count(used) / parts;
    const Index end = (part + 1) * count(used) / parts;
    for (; k + 4 <= end; k += 4) sum += term(k) + term(k + 1) + term(k + 2) + term(k + 3);
    for (; k < end; ++k) sum += term(k);
  });
}

}  // namespace proxfit
