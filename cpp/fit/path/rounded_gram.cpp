#include "fit/path/rounded_gram.hpp"

#include "fit/fit.hpp"
#include "fit/least_squares.hpp"
#include "fit/path/path.hpp"
#include "linalg/cholesky.hpp"

namespace proxfit {
namespace {

// Leaves the factor of the rounded Gram matrix in `factor`, and returns the moments, unless a pivot is small.
std::optional<ColumnMoments> factor_rounded(const Design& design, const Vector& target, const Vector& weights,
                                            bool centre, Cholesky<double>& factor) {
  const Index size = design.cols();
  MatrixOf<float> gram = MatrixOf<float>::Zero(size + 2, size + 2);
  auto moments = centred_gram<float>(design, target, weights, centre, gram, Rounding::kShort);
  if (!moments) return {};
  factor.truncate(0);
  factor.grow(size) = gram.topLeftCorner(size, size).cast<double>();
  if (!factor.factor(1e-3 * moments->squares, design.threads()).empty()) return {};
  return moments;
}

// The weights of a few rows for each column, evenly spread.
Vector thinned(const Vector& weights, Index columns) {
  Vector few = Vector::Zero(count(weights));
  const Index stride = std::max<Index>(count(weights) / (3 * columns), 1);
  for (Index i = 0; i < count(weights); i += stride) few[i] = weights[i];
  return few;
}

}  // namespace

std::optional<Fit> fit_by_rounded_gram(const Design& design, Vector target, const Vector& weights,
                                       bool centre, Penalty& penalty, double lam, Settings settings) {
  const double level = centre ? remove_typical_value(target, typical_rows(weights)) : 0;
  const double total = weights.sum(), mean = centre ? weights.dot(target) / total : 0;
  const Vector centred = target.array() - mean;
  Cholesky<double> factor;
  // A sample shows most dependence at a small part of the cost.
  if (!factor_rounded(design, centred, thinned(weights, design.cols()), centre, factor)) return {};
  const auto moments = factor_rounded(design, centred, weights, centre, factor);
  if (!moments) return {};

  // The last row carries the part of the loss that no coefficient changes.
  const Index size = design.cols();
  Matrix rows = Matrix::Zero(size + 1, size);
  rows.topRows(size) = factor.lower().triangularView<Eigen::Lower>().transpose();
  const auto model =
      make_design(DenseMatrix<double>{rows.data(), size + 1, size, 1, size + 1}, nullptr, design.threads());
  Regression regression(design, weights, centre, moments->sums);
  const Certifier certifier(2, std::sqrt(weights.dot(target.cwiseAbs2())), design.rows(),
                            moments->squares.cwiseSqrt());

  Vector coef = Vector::Zero(size), correlation = moments->correlation, residual = centred;
  double intercept = mean, previous = 1;
  Index iterations = 0;
  for (int pass = 0;; ++pass) {
    const double loss = weights.dot(residual.cwiseAbs2());
    Vector whitened = correlation, aim(size + 1);
    factor.solve_lower(whitened);
    model->multiply(model->all(), coef, aim);
    aim.head(size) += whitened;
    aim[size] = std::sqrt(std::max(loss - whitened.squaredNorm(), 0.0));
    Fit fit;
    fit_path(*model, *make_squared_loss({aim, Vector::Ones(size + 1), {}, false}, design.threads()), penalty,
             Vector::Constant(1, lam), settings, [&](Index /*place*/, Fit found) { fit = std::move(found); });
    if (fit.status != Status::kConverged) return {};
    fit.iterations = iterations += fit.iterations;
    Vector next = Vector::Zero(size);
    next(fit.coef.ids) = fit.coef.values;

    const Vector step = next - coef;
    const double change = relative_size(step, next, certifier.norms());
    if (pass > 0 && refined(change, previous, design)) {
      // The last step only lowers the objective, so the gap from before it stands.
      Certificate certificate =
          certifier.certify(penalty, design.all(), coef, 2 * correlation, {loss, loss}, settings.tol);
      if (certificate.holds &&
          certificate.objective - fit.objective <= certificate.gap + 1e-13 * fit.objective) {
        certificate.objective = std::min(certificate.objective, fit.objective);
        attach(certificate, Status::kStalled, fit);
        if (centre) intercept -= moments->sums.dot(step) / total;
        fit.intercept = unshift(design, fit.coef, Vector::Constant(1, level + intercept));
        fit.df.exact &= fit.df.value == std::round(fit.df.value);  // a count has no rounding
        return fit;
      }
    }
    if (pass > 0 && !(change < 0.02 * previous)) return {};
    if (change > 0) previous = change;
    settings.start = coef = next;
    intercept = regression.measure(coef, target, residual, correlation);
    if (pass == 8) return {};
  }
}

}  // namespace proxfit
