// Compressed sparse columns. Only a column that is nearly full can have a mean that dwarfs its spread, so
// only those are shifted, in a copy.
#include <optional>
#include <unordered_map>

#include "design/design.hpp"
#include "design/short_columns.hpp"
#include "linalg/integers.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

using RowIndex = std::int32_t;

struct SparseColumn {
  const RowIndex* rows;
  const double* values;
  Index size;

  SparseColumn within(Index begin, Index end) const {
    const Index first = std::lower_bound(rows, rows + size, begin) - rows;
    return {rows + first, values + first, std::lower_bound(rows + first, rows + size, end) - rows - first};
  }

  // The first entry at or below a row, sought outwards from where evenly spread entries would have it.
  Index first_from(Index row, Index height) const {
    Index low = row * size / height, high = low;
    for (Index stride = 8; low > 0 && rows[low - 1] >= row; stride *= 2)
      low = std::max<Index>((high = low) - stride, 0);
    for (Index stride = 8; high < size && rows[high] < row; stride *= 2)
      high = std::min((low = high) + stride, size);
    return std::lower_bound(rows + low, rows + high, row) - rows;
  }

  template <class Value>
  double dot(const Value& value) const {
    double even = 0, odd = 0;
    Index k = 0;
    for (; k + 1 < size; k += 2) {
      even += values[k] * value(rows[k]);
      odd += values[k + 1] * value(rows[k + 1]);
    }
    return even + odd + (k < size ? values[k] * value(rows[k]) : 0);
  }
};

// Several vectors are interleaved, so that each stored value meets all of them in one cache line.
constexpr Index kBundle = 8;
using Bundle = Eigen::Array<double, kBundle, 1>;

class SparseDesign final : public Design {
 public:
  SparseDesign(const SparseMatrix& x, const Vector* centre_by, ThreadPool& threads)
      : Design(x.rows, x.cols, threads), x_(x) {
    if (centre_by != nullptr) shift_full_columns(*centre_by);
  }

  bool sparse() const override { return true; }

  double entries(Indices columns) const override {
    if (count(columns) == cols()) return work(x_.starts[cols()]);
    Index total = 0;
    for (const Index j : columns) total += x_.starts[j + 1] - x_.starts[j];
    return work(total);
  }

  void keep_close(Indices columns) const override {
    short_.reset();
    const double stored = entries(columns);
    if (stored > 0.9 * entries(all()) && stored < work(8, count(columns)) && count(columns) < Index{1} << 31)
      short_.emplace(*this, columns);
  }

  void multiply(Indices columns, MatrixView coefs, MatrixSlot out) const override {
    if (coefs.cols() == 1 && short_ && short_->holds(columns))
      return short_->multiply(coefs.col(0), out.col(0));
    const double stored = entries(columns);
    if (coefs.cols() == 1 && stored < work(stored > work(16, rows()) ? 2048 : 64, count(columns)))
      return multiply_short(columns, coefs.col(0), out.col(0));
    const Index blocks = std::clamp<Index>(static_cast<Index>(stored / work(64, count(columns) + 1)), 1, 8);
    threads().run_blocks(rows(), blocks_of(rows(), blocks), stored * work(2 + coefs.cols() / 2),
                         [&](Index begin, Index end) {
                           if (coefs.cols() == 1) {
                             out.col(0).segment(begin, end - begin).setZero();
                             for (Index k = 0; k < count(columns); ++k) {
                               if (coefs(k, 0) != 0)
                                 add(column(columns[k]).within(begin, end), coefs(k, 0), out.data());
                             }
                             return;
                           }
                           std::vector<Bundle> sums(end - begin);
                           for (Index first = 0; first < coefs.cols(); first += kBundle) {
                             const Index width = std::min(kBundle, coefs.cols() - first);
                             std::ranges::fill(sums, Bundle::Zero());
                             for (Index k = 0; k < count(columns); ++k) {
                               Bundle amounts = Bundle::Zero();
                               for (Index b = 0; b < width; ++b) amounts[b] = coefs(k, first + b);
                               const SparseColumn z = column(columns[k]).within(begin, end);
                               for (Index e = 0; e < z.size; ++e)
                                 sums[z.rows[e] - begin] += z.values[e] * amounts;
                             }
                             for (Index i = begin; i < end; ++i) {
                               for (Index b = 0; b < width; ++b) out(i, first + b) = sums[i - begin][b];
                             }
                           }
                         });
  }

  StoredColumn stored(Index j) const override {
    const SparseColumn z = column(j);
    return {{z.rows, z.rows + z.size}, z.values};
  }

  void read_rows(Indices rows, MatrixSlot out) const override {
    out.setZero();
    for (Index j = 0; j < cols(); ++j) {
      const SparseColumn z = column(j).within(rows.front(), rows.back() + 1);
      for (Index e = 0, s = 0; e < z.size; ++e) {
        while (rows[s] < z.rows[e]) ++s;
        if (rows[s] == z.rows[e]) out(j, s) = z.values[e];
      }
    }
  }

  void multiply_rows(Index first, MatrixView coefs, MatrixSlot out) const override {
    out.setZero();
    for (Index j = 0; j < cols(); ++j) {
      const SparseColumn z = column(j).within(first, first + out.cols());
      for (Index e = 0; e < z.size; ++e) out.col(z.rows[e] - first) += z.values[e] * coefs.col(j);
    }
  }

  void correlate(Indices columns, MatrixView values, MatrixSlot out) const override {
    if (values.cols() == 1) {
      if (short_ && short_->holds(columns)) return short_->correlate(values.col(0), out.col(0));
      const double* v = values.data();
      return for_columns(columns,
                         [&](Index k, SparseColumn z) { out(k, 0) = z.dot([&](Index i) { return v[i]; }); });
    }
    bundles_.reserve(rows());
    Bundle* bundles = bundles_.data();
    for (Index first = 0; first < values.cols(); first += kBundle) {
      const Index width = std::min(kBundle, values.cols() - first);
      threads().run_blocks(rows(), 4096, work(rows(), kBundle), [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) {
          for (Index b = 0; b < kBundle; ++b) bundles[i][b] = b < width ? values(i, first + b) : 0;
        }
      });
      for_columns(columns, [&](Index k, SparseColumn z) {
        Bundle even = Bundle::Zero(), odd = Bundle::Zero();
        Index e = 0;
        for (; e + 1 < z.size; e += 2) {
          even += z.values[e] * bundles[z.rows[e]];
          odd += z.values[e + 1] * bundles[z.rows[e + 1]];
        }
        if (e < z.size) even += z.values[e] * bundles[z.rows[e]];
        even += odd;
        for (Index b = 0; b < width; ++b) out(k, first + b) = even[b];
      });
    }
  }

  void moments(Indices columns, const Vector& values, const Vector& weights, MatrixSlot out) const override {
    for_columns(columns, [&](Index k, SparseColumn z) {
      double correlation = 0, sum = 0, squares = 0;
      for (Index e = 0; e < z.size; ++e) {
        const double weighted = z.values[e] * weights[z.rows[e]];
        correlation += z.values[e] * values[z.rows[e]];
        sum += weighted;
        squares += z.values[e] * weighted;
      }
      out(k, 0) = correlation;
      out(k, 1) = sum;
      out(k, 2) = squares;
    });
  }

  Eigen::ArrayXd column_entries() const override {
    return Eigen::ArrayXd::NullaryExpr(cols(), [&](Index j) { return work(column(j).size); });
  }

  double dot(Index j, const double* weights, const double* v) const override {
    if (weights == nullptr) return column(j).dot([&](Index i) { return v[i]; });
    return column(j).dot([&](Index i) { return weights[i] * v[i]; });
  }

  void add(Index j, double amount, const double* weights, double* v) const override {
    const SparseColumn z = column(j);
    if (weights == nullptr) return add(z, amount, v);
    for (Index e = 0; e < z.size; ++e) v[z.rows[e]] += amount * z.values[e] * weights[z.rows[e]];
  }

  void add_gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known, MatrixSlot out,
                Rounding /*rounding*/) const override {
    gram<double>(columns, extra, weights, known, out);
  }
  void add_gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
                Eigen::Ref<MatrixOf<float>> out, Rounding rounding) const override {
    const double tiled =
        tile_cycles(columns, known) / (rounding == Rounding::kShort && simd::kFastShorts ? 2 : 1);
    if (tiled < pair_cycles(columns, known))
      return gram_by_tiles(columns, extra, weights, known, out, rounding);
    gram<float>(columns, extra, weights, known, out);
  }
  void add_outer_gram(const Vector& scales, MatrixSlot out, Rounding /*rounding*/) const override {
    outer_gram<double>(scales, out);
  }
  void add_outer_gram(const Vector& scales, Eigen::Ref<MatrixOf<float>> out,
                      Rounding /*rounding*/) const override {
    outer_gram<float>(scales, out);
  }

 private:
  SparseColumn column(Index j) const {
    if (!shifted_.empty() && shift_[j] != 0) return {every_row_.data(), shifted_.at(j).data(), rows()};
    return {x_.indices + x_.starts[j], x_.values + x_.starts[j], x_.starts[j + 1] - x_.starts[j]};
  }

  double extent(Index j, double limit, const Vector& weights) const override {
    const SparseColumn z = column(j);
    double largest = 0;
    for (Index e = 0; e < z.size && largest <= limit; ++e) {
      if (weights[z.rows[e]] > 0) largest = std::max(largest, std::abs(z.values[e]));
    }
    return largest;
  }

  static void add(SparseColumn z, double amount, double* v) {
    for (Index e = 0; e < z.size; ++e) v[z.rows[e]] += amount * z.values[e];
  }

  template <class Visit>
  void for_columns(Indices columns, const Visit& visit) const {
    const Index block = std::clamp<Index>(count(columns) / 64, 4, 512);
    threads().run_blocks(count(columns), block, 2 * entries(columns) + work(10, count(columns)),
                         [&](Index begin, Index end) {
                           for (Index k = begin; k < end; ++k) visit(k, column(columns[k]));
                         });
  }

  // Columns too short to cut by rows are dealt out to a few partial sums.
  void multiply_short(Indices columns, VectorView coefs, VectorSlot out) const {
    constexpr Index kRun = 64;
    const double stored = entries(columns);
    const Index parts = stored > work(8, rows()) + 2e4 ? 4 : 1;
    out =
        threads().sum(parts, rows(), 2 * stored + work(10, count(columns)), [&](Index part, VectorSlot sum) {
          for (Index begin = part * kRun; begin < count(columns); begin += parts * kRun) {
            for (Index k = begin; k < std::min(begin + kRun, count(columns)); ++k) {
              if (coefs[k] != 0) add(column(columns[k]), coefs[k], sum.data());
            }
          }
        });
  }

  void shift_full_columns(const Vector& weights) {
    const double most = 0.95 * weights.sum(), fewest_entries = most / weights.maxCoeff();
    IndexList typical;
    for (Index j = 0; j < cols(); ++j) {
      if (work(x_.starts[j + 1] - x_.starts[j]) < fewest_entries) continue;
      const SparseColumn x = column(j);
      double covered = 0;
      for (Index e = 0; e < x.size; ++e) covered += weights[x.rows[e]];
      if (covered < most) continue;
      if (typical.empty()) typical = typical_rows(weights);
      Vector full = Vector::Zero(rows());
      add(x, 1, full.data());
      shift_[j] = typical_value(typical, [&](Index i) { return full[i]; });
      shifted_[j] = full.array() - shift_[j];
    }
    if (shifted_.empty()) return;
    every_row_.resize(rows());
    std::iota(every_row_.begin(), every_row_.end(), 0);
  }

  // Adds the rows [begin, end) to sums(j, k - known), for the places j <= k in `columns`. A block of rows is
  // laid out row by row while it is in cache: each value meets those before it in its row, and then joins
  // them.
  void add_pairs(Indices columns, const Vector& weights, Index known, Index begin, Index end,
                 MatrixSlot sums) const {
    std::vector<SparseColumn> rest;
    for (const Index j : columns) rest.push_back(column(j).within(begin, end));
    const double per_block = std::max(5e4, work(24, count(columns)));
    const Index height =
        1 + static_cast<Index>(std::min(per_block / (entries(columns) + 1), 1.0) * work(rows()));
    Buffer<RowIndex> places;
    Buffer<double> values;
    IndexList starts, ends;
    for (Index top = begin; top < end; top += height) {
      starts.assign(height + 1, 0);
      for (const SparseColumn& z : rest) {
        for (Index e = 0; e < z.size && z.rows[e] < top + height; ++e) ++starts[z.rows[e] - top + 1];
      }
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      ends = starts;
      if (places.size() < starts.back()) places.reserve(starts.back() * 5 / 4);
      values.reserve(places.size());
      RowIndex* __restrict place = places.data();
      double* __restrict value = values.data();
      for (Index k = 0; k < count(rest); ++k) {
        const SparseColumn z = rest[k];
        double* __restrict sum = k >= known ? sums.col(k - known).data() : nullptr;
        Index e = 0;
        for (; e < z.size && z.rows[e] < top + height; ++e) {
          const Index first = starts[z.rows[e] - top], last = ends[z.rows[e] - top]++;
          place[last] = static_cast<RowIndex>(k);
          value[last] = z.values[e];
          if (sum == nullptr || weights[z.rows[e]] == 0) continue;
          const double amount = z.values[e] * weights[z.rows[e]];
#pragma GCC unroll 4
          for (Index at = first; at <= last; ++at) sum[place[at]] += amount * value[at];
        }
        rest[k] = {z.rows + e, z.values + e, z.size - e};
      }
      threads().poll();
    }
  }

  double pair_cycles(Indices columns, Index known) const {
    return (square(entries(columns)) - square(entries(columns.first(known)))) / work(rows()) +
           8 * entries(columns);
  }

  double tile_cycles(Indices columns, Index known) const {
    const double width = work(count(columns) + 16);
    return work(rows()) * ((square(width) - square(work(known))) / work(3, simd::kLanes<float>) + width / 2) +
           3 * entries(columns);
  }

  // Columns that are full enough multiply faster with their zeros written out.
  void gram_by_tiles(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
                     Eigen::Ref<MatrixOf<float>> out, Rounding rounding) const {
    const Vector roots = weights.cwiseSqrt();
    const Packer<float> pack = [&](const PackedBlock<float>& block) {
      const Index first = block.first_row, panel = block.kPanel;
      for (Index w = block.begin; w < block.end; ++w) {
        float* to = block.at(0, w);
        if (w % panel == 0) std::fill_n(to, block.rows * panel, 0.0F);
        const auto put = [&](Index i, double value) {
          to[(i - first) * panel] = static_cast<float>(roots[i] * value);
        };
        if (w >= count(columns)) {
          for (Index i = first; i < first + block.rows; ++i)
            put(i, w < count(columns) + extra.cols() ? extra(i, w - count(columns)) : 1);
          continue;
        }
        const SparseColumn z = column(columns[w]);
        for (Index e = z.first_from(first, rows()); e < z.size && z.rows[e] < first + block.rows; ++e)
          put(z.rows[e], z.values[e]);
      }
    };
    add_symmetric_product<float>(rows(), pack, 1, known, out, threads(), rounding);
  }

  template <class S>
  void gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
            Eigen::Ref<MatrixOf<S>> out) const {
    const Index width = count(columns), added = width - known;
    const double cycles = pair_cycles(columns, known);
    // Each part has its own sums, so there are only as many as the work repays.
    const Index parts = Index{1} << std::clamp(std::ilogb(cycles / (work(4, width, added) + 1e5)), 0,
                                               work(width, added) > 4e6 ? 1 : 3);
    const Index height = blocks_of(rows(), parts);
    Buffer<double> memory;
    auto sums = memory.table(width, added * parts);
    threads().run(parts, cycles, [&](Index part) {
      sums.middleCols(part * added, added).setZero();
      add_pairs(columns, weights, known, part * height, std::min((part + 1) * height, rows()),
                sums.middleCols(part * added, added));
    });
    threads().run_blocks(added, 16, work(width, added, parts), [&](Index begin, Index end) {
      auto total = sums.block(0, begin, known + end, end - begin);
      for (Index part = 1; part < parts; ++part)
        total += sums.block(0, part * added + begin, known + end, end - begin);
      out.block(known + begin, 0, end - begin, known + end) += total.transpose().template cast<S>();
    });
    for (Index t = 0; t <= extra.cols(); ++t) {
      const Vector weighted = t < extra.cols() ? Vector(weights.cwiseProduct(extra.col(t))) : weights;
      Vector row(width + t + 1);
      correlate(columns, weighted, row.head(width));
      for (Index u = 0; u <= t; ++u)
        row[width + u] = u < extra.cols() ? extra.col(u).dot(weighted) : weighted.sum();
      out.row(width + t).head(count(row)) += row.transpose().template cast<S>();
    }
  }

  template <class S>
  void outer_gram(const Vector& scales, Eigen::Ref<MatrixOf<S>> out) const {
    const double cycles = square(entries(all())) / work(cols());
    threads().run_blocks(rows(), blocks_of(rows(), 8), cycles, [&](Index begin, Index end) {
      for (Index j = 0; j < cols(); ++j) {
        const SparseColumn z = column(j), part = z.within(begin, end);
        for (Index e = part.rows - z.rows; e < part.rows - z.rows + part.size; ++e) {
          const double amount = square(scales[j]) * z.values[e];
          for (Index f = e; f < z.size; ++f)
            out(z.rows[f], z.rows[e]) += static_cast<S>(amount * z.values[f]);
        }
        if (part.size > 8) threads().poll();
      }
    });
  }

  SparseMatrix x_;
  std::unordered_map<Index, Vector> shifted_;
  std::vector<RowIndex> every_row_;
  mutable Buffer<Bundle> bundles_;
  mutable std::optional<ShortColumns> short_;
};

}  // namespace

std::unique_ptr<Design> make_design(const SparseMatrix& x, const Vector* centre_by, ThreadPool& threads) {
  return std::make_unique<SparseDesign>(x, centre_by, threads);
}

}  // namespace proxfit
