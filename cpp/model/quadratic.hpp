// The second-order model of a loss on a set of coordinates. Solvers improve it without knowing its storage.
#pragma once

#include "model/hessian.hpp"

namespace proxfit {

class Quadratic {
 public:
  Quadratic(const Coordinates& coordinates, const Hessian& hessian)
      : coordinates_(&coordinates), hessian_(&hessian) {}
  virtual ~Quadratic() = default;

  const Coordinates& coordinates() const { return *coordinates_; }
  const Hessian& hessian() const { return *hessian_; }
  const Vector& coef() const { return coef_; }
  const Vector& diagonal() const {
    if (diagonal_.size() == 0) find_diagonal();
    return diagonal_;
  }

  // Places the model at a point where the loss has the given residual and correlation Z' residual.
  virtual void anchor(const Vector& coef, const Vector& correlation, const Matrix& residual) = 0;

  // Minus the model's gradient at coef().
  virtual double correlation(Index i) const = 0;
  virtual const Vector& correlations() = 0;
  virtual void set(Index i, double value) = 0;
  virtual void set_all(const Vector& coef) = 0;
  // Moves to `coef` if that changes the model by less than `allowed`. Returns the change, or infinity.
  virtual double try_move(const Vector& coef, double allowed) = 0;
  // The Hessian times a direction.
  virtual Vector times(const Vector& direction) const = 0;

 protected:
  virtual void find_diagonal() const {}

  const Coordinates* coordinates_;
  const Hessian* hessian_;
  Vector coef_, correlation_;
  mutable Vector diagonal_;
};

// The model as an explicit matrix. A move costs one column of it, whatever the number of rows.
class GramModel final : public Quadratic {
 public:
  using View = Eigen::Map<Matrix, 0, Eigen::OuterStride<>>;

  // A `low_precision` matrix is computed from rounded values and slightly damped, for solvers that iterate
  // anyway.
  GramModel(const Coordinates& coordinates, const Hessian& hessian, bool low_precision = false);

  bool low_precision() const { return low_precision_; }
  View matrix() const { return leading(count(diagonal_)); }

  // Follows the coordinates after they became those at the increasing places `kept`, and then new ones.
  void follow(const IndexList& kept);
  // Adds c (the sum over the outputs)^2 / 2 for each column that has all its outputs here. The loss ignores
  // that sum, and a ridge term is least where it is zero, so the minimum stays. Without this, only the
  // penalty would curve those directions, by too little to survive rounding beside a column in large units.
  // Returns whether the matrix changed.
  bool pin_output_sums();
  // matrix() += up up' - down down'
  void update(const Vector& up, const Vector& down);

  void anchor(const Vector& coef, const Vector& correlation, const Matrix& residual) override;
  double correlation(Index i) const override { return correlation_[i]; }
  const Vector& correlations() override { return correlation_; }
  void set(Index i, double value) override;
  void set_all(const Vector& coef) override { move(coef, coef - coef_); }
  double try_move(const Vector& coef, double allowed) override;
  // `step` leads to `coef`, but for its rounding.
  void move(const Vector& coef, const Vector& step);
  // The matrix blurs the correlations in proportion to the coefficients' move, and the columns only to that
  // of the fit, whose length this returns. Ill-conditioning makes the first far longer.
  double move_by_columns(const Vector& coef, const Vector& step);
  Vector times(const Vector& direction) const override;
  // The same product from the columns, which hold twice the digits; and direction' times that.
  std::pair<Vector, double> times_by_columns(const Vector& direction) const;

 private:
  std::pair<Vector, double> pinned_part(const Vector& direction) const;
  View leading(Index size) const { return View(memory_.data(), size, size, Eigen::OuterStride<>(stride_)); }
  void compute(Index known);
  void weighted_gram(const Vector& weights, Index known, MatrixSlot out) const;
  Matrix gram_of_outputs();

  bool low_precision_;
  Vector pins_;  // c for each distinct column; empty until they are added
  Buffer<double> memory_;
  Index stride_ = 0;
};

// The model as a residual. A move costs one column of Z, so it serves any number of coordinates.
class ResidualModel final : public Quadratic {
 public:
  ResidualModel(const Coordinates& coordinates, const Hessian& hessian);

  void anchor(const Vector& coef, const Vector& correlation, const Matrix& residual) override;
  double correlation(Index i) const override;
  const Vector& correlations() override;
  void set(Index i, double value) override;
  void set_all(const Vector& coef) override { try_move(coef, kInfinity); }
  Vector times(const Vector& direction) const override {
    return coordinates_->correlate(hessian_->move(*coordinates_, direction).weighed);
  }
  double try_move(const Vector& coef, double allowed) override;

 private:
  void find_diagonal() const override;
  const Matrix& sums() const;
  void apply_deferred();

  mutable Matrix sums_;  // whitened, a column per coordinate; of its own output alone, unless coupled
  double uniform_ = 0;   // the rows' curvature, if it is the same for all
  // The residual is residual_ + coupling * shared_ + the intercept's response to drift_.
  Matrix residual_;
  Vector shared_, drift_;
};

}  // namespace proxfit
