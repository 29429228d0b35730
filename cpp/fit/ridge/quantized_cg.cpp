#include "fit/ridge/quantized_cg.hpp"

#include <cmath>

#include "linalg/probe.hpp"
#include "solver/conjugate_gradient.hpp"

namespace proxfit {
namespace {

constexpr double kReduction = 6e-3;  // of the residual; the quantized copy's own error is about as large
constexpr int kProbes = 2;

class QuantizedDual {
 public:
  // `typical` is the dual matrix's diagonal for a row of unit weight.
  QuantizedDual(RidgeSystem& system, double lam, double typical, std::unique_ptr<Quantized> quantized,
                Index limit)
      : system_(system),
        lam_(lam),
        limit_(limit),
        quantized_(std::move(quantized)),
        scales_(system.data().penalties.cwiseInverse()),
        diagonal_((typical * system.data().weights).array() + lam) {}

  // The coefficients get steps of their own, since Z' is only known roughly here.
  void apply(RidgeSteps& steps) {
    const Vector none = Vector::Zero(count(diagonal_));
    for (Index k = 0; k < steps.values.cols() && !steps.exhausted; ++k) {
      auto values = steps.values.col(k), direct = steps.direct.col(k);
      if (!direct.isZero(0)) values -= times(none, direct);
      steps.exhausted = !solve(values);
      Vector correlation(count(direct));
      quantized_->correlate(Vector(values.cwiseProduct(system_.roots())), correlation);
      direct = (direct + correlation).cwiseProduct(scales_);
    }
  }

  // Hutchinson's estimate. The eigenvalues of the hat matrix lie close together, so few probes are enough.
  double df() {
    const Eigen::ArrayXd weights = system_.data().weights;
    double fitted = 0, total = 0;
    for (int which = 0; which < kProbes; ++which) {
      Vector probe = probing_vector(count(weights), which).array().sign() * weights.sign();
      system_.centre(probe);
      Vector solution = probe;
      solve(solution);
      fitted += probe.dot(times(solution, Vector::Zero(count(scales_))));
      total += probe.squaredNorm();
    }
    return fitted / total * (weights.sign().sum() - (system_.data().centre ? 1 : 0));
  }

 private:
  // Z inverse(F) (Z' v + offset), for a centred v.
  Vector times(const Vector& v, VectorView offset) const {
    Vector image = quantized_->outer_times(v.cwiseProduct(system_.roots()), offset, scales_);
    image.array() *= system_.roots().array();
    system_.centre(image);
    return image;
  }

  bool solve(VectorSlot values) {
    // After a first solve, there is more to lose by giving up.
    const Index limit = std::exchange(started_, true) ? 2 * limit_ : limit_;
    const Vector none = Vector::Zero(count(scales_));
    const auto size_of = [&](const Vector& v) { return std::sqrt(v.cwiseQuotient(diagonal_).dot(v)); };
    const double first = size_of(values);
    double reduction = first == 0 ? 0 : 1;
    Index used = 0;
    const auto precondition = [&](const Vector& v) {
      Vector scaled = v.cwiseQuotient(diagonal_);
      system_.centre(scaled);
      return scaled;
    };
    values = conjugate_gradient(
        [&](const Vector& v) -> Vector { return times(v, none) + lam_ * v; }, precondition, values,
        [&](const Vector& /*x*/, const Vector& left) {
          system_.data().threads().poll();
          reduction = size_of(left) / first;
          ++used;
          // A few large eigenvalues may slow the first steps.
          return reduction > kReduction && used < limit && (2 * used < limit || reduction < 0.1);
        });
    return reduction <= kReduction;
  }

  RidgeSystem& system_;
  double lam_;
  Index limit_;
  bool started_ = false;
  std::unique_ptr<Quantized> quantized_;
  Vector scales_, diagonal_;
};

}  // namespace

RidgeInverse quantized_inverse(RidgeSystem& system, double lam, Index limit) {
  const RidgeData& data = system.data();
  const double typical = system.spreads().cwiseQuotient(data.penalties).sum() / system.total_weight();
  // The error in a heavy column would drown the others.
  if (!system.dual_point_serves(lam) || !system.heavy_columns().empty()) return {};
  std::unique_ptr<Quantized> quantized = data.design.quantized(data.weights);
  if (!quantized) return {};
  const auto dual = std::make_shared<QuantizedDual>(system, lam, typical, std::move(quantized), limit);
  return {[=](RidgeSteps& steps) { dual->apply(steps); },
          "cg",
          true,
          RidgeInverse::Kind::kLowPrecision,
          first_indices(data.design.cols()),
          [=] { return dual->df(); }};
}

}  // namespace proxfit
