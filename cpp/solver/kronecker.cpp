#include "solver/kronecker.hpp"

#include <map>

namespace proxfit {
namespace {

class Kronecker {
 public:
  Kronecker(const Coordinates& coordinates, const Hessian& hessian, const Vector& ridge, bool factor,
            double diagonal_share)
      : coordinates_(coordinates),
        shares_(coordinates.outputs()),
        ridge_(count(coordinates.distinct_columns())) {
    const Design& design = coordinates.design();
    const Index size = count(ridge_);
    for (Index i = 0; i < coordinates.size(); ++i) ridge_[coordinates.place(i)] = ridge[i];
    Vector rows = Vector::Zero(design.rows());
    for (Index k = 0; k < count(shares_); ++k) {
      const Vector own = hessian.pair_weights(k, k);
      rows += own;
      shares_[k] = own.sum();
    }
    const double total = std::max(shares_.sum(), 1e-300);
    shares_ = (shares_ / total).cwiseMax(1e-12 / work(count(shares_)));
    if (!factor) {
      Matrix moments(size, 3);
      design.moments(coordinates.distinct_columns(), rows, rows, moments);
      diagonal_ =
          (moments.col(2) - (hessian.centred() ? 1 / total : 0) * moments.col(1).cwiseAbs2()).cwiseMax(0);
      diagonal_.array() *= (ridge_.array() > 0).select(diagonal_share, Eigen::ArrayXd::Ones(size));
      return;
    }
    Matrix gram = Matrix::Zero(size + 1, size + 1);
    design.add_gram(coordinates.distinct_columns(), Matrix(design.rows(), 0), rows, 0, gram, Rounding::kNone);
    finish_gram<double>(gram, total, hessian.centred());
    // Outputs share a factor where their curvatures are within a few times of each other.
    for (const double share : shares_) {
      const auto [place, added] = factors_.try_emplace(level(share));
      if (!added) continue;
      auto matrix = place->second.grow(size);
      matrix = std::exp2(2 * place->first) / work(count(shares_)) * gram.topLeftCorner(size, size);
      matrix.diagonal() = (1 + 1e-12) * matrix.diagonal() + ridge_;
      place->second.factor(Vector::Zero(size), design.threads());
    }
  }

  Vector apply(const Vector& v) const {
    Matrix table(count(ridge_), count(shares_));
    for (Index i = 0; i < count(v); ++i) table(coordinates_.place(i), coordinates_.output(i)) = v[i];
    const Vector mean = table.rowwise().mean();
    const double cycles = work(table.size(), factors_.empty() ? 4 : table.rows());
    coordinates_.design().threads().run(table.cols(), cycles, [&](Index k) {
      table.col(k) -= mean;
      if (!factors_.empty()) return factors_.at(level(shares_[k])).solve(table.col(k));
      const auto own = (shares_[k] * diagonal_ + ridge_).array();
      table.col(k) = (own > 0).select(table.col(k).array() / own, 0);
    });
    const Vector shift = (ridge_.array() > 0).select(mean.cwiseQuotient(ridge_), 0) - table.rowwise().mean();
    return Vector::NullaryExpr(count(v), [&](Index i) {
      return table(coordinates_.place(i), coordinates_.output(i)) + shift[coordinates_.place(i)];
    });
  }

 private:
  long level(double share) const { return std::lround(std::log2(share * work(count(shares_))) / 2); }

  const Coordinates& coordinates_;
  Vector shares_, ridge_, diagonal_;
  std::map<long, Cholesky<double>> factors_;
};

}  // namespace

LinearMap kronecker_preconditioner(const Coordinates& coordinates, const Hessian& hessian,
                                   const Vector& ridge, bool factor, double diagonal_share) {
  return std::bind_front(&Kronecker::apply,
                         std::make_shared<Kronecker>(coordinates, hessian, ridge, factor, diagonal_share));
}

}  // namespace proxfit
