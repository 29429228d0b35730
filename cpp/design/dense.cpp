// Dense storage in either order. In C order, columns that are used often get a contiguous copy.
#include "design/design.hpp"
#include "design/lines.hpp"
#include "linalg/product.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

Table<const double> table(const MatrixView& matrix) { return {matrix.data(), matrix.outerStride()}; }
Table<double> table(MatrixSlot& matrix) { return {matrix.data(), matrix.outerStride()}; }

// Fills `out` by kernel(rows of out, range of the summed index, table to add to). Where there are too few
// blocks of rows to share, the sum is cut as well.
template <class Kernel>
void sum_in_tiles(Index summed, Index block, MatrixSlot out, ThreadPool& threads, const Kernel& kernel) {
  const Index size = out.rows(), width = out.cols();
  const double cycles = work(size, summed, 3 + width) / 12;
  const Index blocks = blocks_of(size, block);
  const Index wanted =
      std::min(static_cast<Index>(cycles / 3e4), std::max<Index>(16, static_cast<Index>(cycles / 3e7)));
  const Index parts = std::max<Index>(std::min(wanted / std::max<Index>(blocks, 1), summed / 64), 1);
  const Index length = round_up(blocks_of(summed, parts), 8);
  block = round_up(blocks_of(size, std::max<Index>(blocks, 1)), 16);
  Matrix partial(size, width * (parts - 1));
  threads.run(blocks * parts, cycles, [&](Index task) {
    const Index part = task / blocks, top = std::min(task % blocks * block, size);
    const Range rows{top, std::min(top + block, size)};
    MatrixSlot sum = part == 0 ? out : MatrixSlot(partial.middleCols((part - 1) * width, width));
    sum.middleRows(top, rows.size()).setZero();
    kernel(rows, Range{part * length, std::min((part + 1) * length, summed)}, table(sum));
  });
  for (Index part = 1; part < parts; ++part) out += partial.middleCols((part - 1) * width, width);
}

template <class T>
class DenseDesign final : public Design {
 public:
  DenseDesign(const DenseMatrix<T>& x, const Vector* centre_by, ThreadPool& threads)
      : Design(x.rows, x.cols, threads), x_(x), by_rows_(x.row_step != 1) {
    if (centre_by == nullptr) return;
    const IndexList typical = typical_rows(*centre_by);
    for (Index j = 0; j < cols(); ++j)
      shift_[j] = typical_value(typical, [&](Index i) { return entry(i, j); });
  }

  bool sparse() const override { return false; }
  double entries(Indices columns) const override { return work(rows(), count(columns)); }

  bool contiguous(Indices columns) const override {
    return !by_rows_ || std::ranges::all_of(columns, [&](Index j) { return column(j) != nullptr; });
  }

  void keep_close(Indices columns) const override {
    if (!by_rows_ || contiguous(columns)) return;
    // The copies and a quantized copy together stay under a quarter of a large X.
    const Index stride = round_up(rows(), 16) | 16;
    const Index allowed =
        used_quantized_ ? std::max(cols() / 14, (Index{1} << 21) / stride)
                        : std::max(cols() / (sizeof(T) == 8 ? 8 : 12), (Index{sizeof(T)} << 19) / stride);
    const Index capacity = copy_of_.empty() ? std::min(cols(), allowed) : copies_.size() / stride;
    if (count(columns) > capacity) return;
    if (copy_of_.empty()) {
      copy_of_.resize(cols());
      copies_.reserve(capacity * stride);
    }
    IndexList missing;
    std::ranges::copy_if(columns, std::back_inserter(missing),
                         [&](Index j) { return copy_of_[j] == nullptr; });
    std::ranges::sort(missing);
    std::vector<bool> wanted(cols());
    for (const Index j : columns) wanted[j] = true;
    Index slot = 0;
    for (const Index j : missing) {
      if (count(copied_) < capacity) {
        copy_of_[j] = copies_.data() + count(copied_) * stride;
        copied_.push_back(j);
        continue;
      }
      while (wanted[copied_[slot]]) ++slot;
      std::swap(copy_of_[j], copy_of_[copied_[slot]]);
      copied_[slot] = j;
    }
    threads().run_blocks(rows(), 16, work(rows(), count(missing), 8), [&](Index begin, Index end) {
      for (const Index j : missing) {
        T* copy = copy_of_[j];
        for (Index i = begin; i < end; ++i) copy[i] = x_.data[i * x_.row_step + j];
      }
    });
  }

  void read_rows(Indices rows, MatrixSlot out) const override {
    for (Index s = 0; s < count(rows); ++s) {
      for (Index j = 0; j < cols(); ++j) out(j, s) = entry(rows[s], j) - shift_[j];
    }
  }

  void multiply(Indices columns, MatrixView coefs, MatrixSlot out) const override {
    if (repays_tiles(columns, coefs)) return multiply_by_tiles(columns, coefs, false, out);
    if (contiguous(columns)) return combine(column_at(columns), coefs, false, out);
    if (whole(columns)) return dots(row_at(), coefs, false, out);
    if (count(columns) * 16 < cols() && coefs.cols() == 1)
      return multiply_scattered(columns, coefs.col(0), out.col(0));
    Matrix spread = Matrix::Zero(cols(), coefs.cols());
    spread(columns, Eigen::placeholders::all) = coefs;
    dots(row_at(), spread, false, out);
  }

  void multiply_rows(Index first, MatrixView coefs, MatrixSlot out) const override {
    const Matrix tile = read_tile(all(), {first, first + out.cols()});
    set_product(coefs, by_rows_ ? Operand(tile) : Operand(tile.transpose()), out, threads());
  }

  void correlate(Indices columns, MatrixView values, MatrixSlot out) const override {
    if (repays_tiles(columns, values)) return multiply_by_tiles(columns, values, true, out);
    correlate(columns, values, false, out);
  }

  void moments(Indices columns, const Vector& values, const Vector& weights, MatrixSlot out) const override {
    Matrix vectors(rows(), 3);
    vectors << values, weights, weights;
    correlate(columns, vectors, true, out);
  }

  void regress(VectorView coefs, VectorView target, const Vector& weights, VectorSlot residual,
               MatrixSlot correlation) const override {
    // Rows are read again while they are still in cache. Columns need long runs for that to pay.
    const Index block = by_rows_ ? (cols() > 2048 ? 4 : 8) : 256;
    if (!by_rows_ && cols() > 2048) return Design::regress(coefs, target, weights, residual, correlation);
    const Index width = correlation.cols();
    Matrix weighted(rows(), width);
    residual.setZero();
    sum_in_tiles(rows(), cols(), correlation, threads(), [&](Range columns, Range span, Table<double> sum) {
      for (Index begin = span.begin; begin < span.end; begin += block) {
        const Range part{begin, std::min(begin + block, span.end)};
        if (by_rows_) {
          lines::dots(row_at(), part, columns, {coefs.data(), 0}, 1, false, {residual.data(), 0});
        } else {
          lines::combine(column_at(all()), columns, part, {coefs.data(), 0}, 1, false, {residual.data(), 0});
        }
        for (Index i = part.begin; i < part.end; ++i) {
          residual[i] = target[i] - residual[i];
          weighted(i, 0) = weights[i] * residual[i];
          if (width > 1) weighted(i, 1) = weighted(i, 2) = weights[i];
        }
        if (by_rows_) {
          lines::combine(row_at(), part, columns, {weighted.data(), rows()}, width, width > 1, sum);
        } else {
          lines::dots(column_at(all()), columns, part, {weighted.data(), rows()}, width, width > 1, sum);
        }
      }
    });
  }

  void multiply_both_ways(VectorView coefs, VectorView values, VectorSlot fitted,
                          VectorSlot correlation) const override {
    const auto on_lines = [&](const auto& line_at, const VectorView& along, const VectorView& amounts,
                              VectorSlot& dots, VectorSlot& combined) {
      sum_in_tiles(
          count(amounts), count(along), combined, threads(), [&](Range span, Range which, Table<double> sum) {
            lines::dot_and_combine(line_at, which, span, along.data(), amounts.data(), dots.data(), sum.data);
          });
    };
    if (by_rows_) return on_lines(row_at(), coefs, values, fitted, correlation);
    on_lines(column_at(all()), values, coefs, correlation, fitted);
  }

  std::unique_ptr<Quantized> quantized(const Vector& weights) const override {
    if (sizeof(T) == 4 && entries(all()) > 1 << 22) return nullptr;  // it would take a quarter of X by itself
    used_quantized_ = true;
    const Vector ones = Vector::Ones(rows());
    const Packer<float> pack = [&](const PackedBlock<float>& block) {
      if (by_rows_) return lines::pack_across(row_at(), ones.data(), {block.begin, block.end}, block);
      lines::pack_along(column_at(all()), ones.data(), {block.begin, block.end}, block);
    };
    return std::make_unique<Quantized>(rows(), cols(), pack, by_rows_, weights, threads());
  }

  double dot(Index j, const double* weights, const double* v) const override {
    if (weights == nullptr && column(j) != nullptr)
      return lines::dot(Column<T>{column(j), shift_[j]}, v, rows());
    const Values values(v, rows());
    return with_column(j, [&](const auto& z) {
      return weights == nullptr ? (z * values).sum() : (z * Values(weights, rows()) * values).sum();
    });
  }

  void add(Index j, double amount, const double* weights, double* v) const override {
    Eigen::Map<Eigen::ArrayXd> values(v, rows());
    with_column(j, [&](const auto& z) {
      if (weights == nullptr) {
        values += amount * z;
      } else {
        values += amount * z * Values(weights, rows());
      }
    });
  }

  void add_gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known, MatrixSlot out,
                Rounding rounding) const override {
    gram<double>(columns, extra, weights, known, out, rounding);
  }
  void add_gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
                Eigen::Ref<MatrixOf<float>> out, Rounding rounding) const override {
    gram<float>(columns, extra, weights, known, out, rounding);
  }
  void add_outer_gram(const Vector& scales, MatrixSlot out, Rounding rounding) const override {
    outer_gram<double>(scales, out, rounding);
  }
  void add_outer_gram(const Vector& scales, Eigen::Ref<MatrixOf<float>> out,
                      Rounding rounding) const override {
    outer_gram<float>(scales, out, rounding);
  }

 private:
  using Values = Eigen::Map<const Eigen::ArrayXd>;

  double entry(Index i, Index j) const { return x_.data[i * x_.row_step + j * x_.col_step]; }
  double extent(Index j, double limit, const Vector& weights) const override {
    double largest = 0;
    for (Index i = 0; i < rows() && largest <= limit; ++i) {
      if (weights[i] > 0) largest = std::max(largest, std::abs(entry(i, j) - shift_[j]));
    }
    return largest;
  }

  bool whole(Indices columns) const { return std::ranges::equal(columns, all()); }

  // Null if column j is not stored contiguously anywhere.
  const T* column(Index j) const {
    if (!by_rows_) return x_.data + j * x_.col_step;
    return copy_of_.empty() ? nullptr : copy_of_[j];
  }

  auto row_at() const {
    return [data = x_.data, step = x_.row_step, shifts = shift_.data()](Index i) {
      return Row<T>{data + i * step, shifts};
    };
  }
  auto column_at(Indices columns) const {
    return [this, columns](Index k) { return Column<T>{column(columns[k]), shift_[columns[k]]}; };
  }

  template <class Use>
  auto with_column(Index j, const Use& use) const {
    using Stored = const Eigen::Array<T, Eigen::Dynamic, 1>;
    if (const T* values = column(j))
      return use(Eigen::Map<Stored>(values, rows()).template cast<double>() - shift_[j]);
    const Eigen::Map<Stored, 0, Eigen::InnerStride<>> strided(x_.data + j, rows(),
                                                              Eigen::InnerStride<>(x_.row_step));
    return use(strided.template cast<double>() - shift_[j]);
  }

  template <class Lines>
  void dots(const Lines& line_at, const MatrixView& v, bool squares, MatrixSlot out) const {
    sum_in_tiles(v.rows(), 128, out, threads(), [&](Range which, Range span, Table<double> sum) {
      lines::dots(line_at, which, span, table(v), v.cols(), squares, sum);
    });
  }

  template <class Lines>
  void combine(const Lines& line_at, const MatrixView& v, bool squares, MatrixSlot out) const {
    sum_in_tiles(v.rows(), v.cols() > 3 ? 2048 : 4096, out, threads(),
                 [&](Range span, Range which, Table<double> sum) {
                   lines::combine(line_at, which, span, table(v), v.cols(), squares, sum);
                 });
  }

  void correlate(Indices columns, const MatrixView& values, bool squares, MatrixSlot out) const {
    if (contiguous(columns)) return dots(column_at(columns), values, squares, out);
    if (whole(columns)) return combine(row_at(), values, squares, out);
    Matrix every(cols(), values.cols());
    combine(row_at(), values, squares, every);
    out = every(columns, Eigen::placeholders::all);
  }

  // Z[span, columns], with a column for each line of X. In C order the columns must be adjacent.
  Matrix read_tile(Indices columns, Range span) const {
    using Line = Eigen::Map<const VectorOf<T>>;
    const Index width = count(columns);
    Matrix tile(by_rows_ ? width : span.size(), by_rows_ ? span.size() : width);
    for (Index k = 0; k < tile.cols(); ++k) {
      if (by_rows_) {
        tile.col(k) = Line(row_at()(span.begin + k).values + columns[0], width).template cast<double>() -
                      shift_.segment(columns[0], width);
      } else {
        tile.col(k) = Line(column(columns[k]) + span.begin, span.size()).template cast<double>().array() -
                      shift_[columns[k]];
      }
    }
    return tile;
  }

  bool repays_tiles(Indices columns, const MatrixView& v) const {
    return v.cols() > 20 && std::min(rows(), count(columns)) > 32 && (!by_rows_ || whole(columns));
  }

  // out = Z v or Z' v for many vectors, at the speed of a matrix product.
  void multiply_by_tiles(Indices columns, const MatrixView& v, bool transposed, MatrixSlot out) const {
    const Matrix left = v.transpose();
    const Index block = round_up(blocks_of(out.rows(), 2 * blocks_of(out.rows(), 480)), 8);
    threads().run_blocks(out.rows(), block, work(out.size(), v.rows()) / 8, [&](Index begin, Index end) {
      Matrix sums = Matrix::Zero(v.cols(), end - begin);
      for (Index first = 0; first < v.rows(); first += 256) {
        const Range kept{begin, end}, summed{first, std::min(first + 256, v.rows())},
            across = transposed ? kept : summed;
        const Matrix tile =
            read_tile(columns.subspan(across.begin, across.size()), transposed ? summed : kept);
        add_product(1, left.middleCols(first, summed.size()),
                    by_rows_ != transposed ? Operand(tile) : Operand(tile.transpose()), sums, threads());
        threads().poll();
      }
      out.middleRows(begin, end - begin) = sums.transpose();
    });
  }

  void multiply_scattered(Indices columns, VectorView coefs, VectorSlot out) const {
    threads().run_blocks(rows(), 64, work(rows(), count(columns), 4), [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const Row<T> row = row_at()(i);
        double sum = 0;
        for (Index k = 0; k < count(columns); ++k) sum += row[columns[k]] * coefs[k];
        out[i] = sum;
      }
    });
  }

  template <class S>
  void gram(Indices columns, const MatrixView& extra, const Vector& weights, Index known,
            Eigen::Ref<MatrixOf<S>> out, Rounding rounding) const {
    IndexList used;  // the rows of positive weight; empty for all
    if (!(weights.minCoeff() > 0)) {
      used.resize(rows());
      Index kept = 0;
      for (Index i = 0; i < rows(); ++i) {
        used[kept] = i;
        kept += weights[i] != 0 ? 1 : 0;
      }
      if (kept == 0) return;
      used.resize(kept);
    }
    const Index depth = used.empty() ? rows() : count(used), width = count(columns);
    const bool across = by_rows_ && whole(columns), along = used.empty() && contiguous(columns);
    const Vector shifts = across ? Vector() : shift_(columns);
    const Packer<S> pack = [&](const PackedBlock<S>& block) {
      const auto row = [&](Index k) { return used.empty() ? k : used[k]; };
      Eigen::Array<double, Eigen::Dynamic, 1, 0, kLongestBlock, 1> roots(block.rows);
      for (Index k = 0; k < block.rows; ++k) roots[k] = weights[row(block.first_row + k)];
      roots = roots.sqrt();
      const auto pack_column = [&](Index w, const auto& value) {
        S* to = block.at(0, w);
        for (Index k = 0; k < block.rows; ++k)
          to[k * block.kPanel] = static_cast<S>(roots[k] * value(row(block.first_row + k)));
      };
      const Range span{std::min(block.begin, width), std::min(block.end, width)};
      if (across) {
        lines::pack_across([&](Index k) { return row_at()(row(k)); }, roots.data(), span, block);
      } else if (along) {
        lines::pack_along(column_at(columns), roots.data(), span, block);
      } else if (!contiguous(columns.subspan(span.begin, span.size()))) {
        const auto picked = [&](Index k) {
          return PickedRow<T>{row_at()(row(k)).values, columns.data(), shifts.data()};
        };
        lines::pack_across(picked, roots.data(), span, block);
      } else {
        for (Index w = span.begin; w < span.end; ++w)
          with_column(columns[w],
                      [&](const auto& z) { pack_column(w, [&](Index i) { return z.coeff(i); }); });
      }
      for (Index w = std::max(block.begin, width); w < block.end; ++w) {
        if (w == width + extra.cols()) return pack_column(w, [](Index /*i*/) { return 1.0; });
        pack_column(w, [values = extra.col(w - width).data()](Index i) { return values[i]; });
      }
    };
    add_symmetric_product<S>(depth, pack, 1, known, out, threads(), rounding);
  }

  template <class S>
  void outer_gram(const Vector& scales, Eigen::Ref<MatrixOf<S>> out, Rounding rounding) const {
    // Columns without a scale are skipped, if they are many.
    IndexList used = first_indices(cols());
    if ((scales.array() == 0).count() * 4 > cols())
      std::erase_if(used, [&](Index j) { return scales[j] == 0; });
    const Vector kept = scales(used), shifts = shift_(used);
    const bool whole_rows = by_rows_ && count(used) == cols(), by_columns = !whole_rows && contiguous(used);
    const Packer<S> pack = [&](const PackedBlock<S>& block) {
      const double* from = kept.data() + block.first_row;
      const Range span{block.begin, block.end};
      if (whole_rows) return lines::pack_along(row_at(), from, span, block);
      if (by_columns) return lines::pack_across(column_at(used), from, span, block);
      lines::pack_along([&](Index i) { return PickedRow<T>{row_at()(i).values, used.data(), shifts.data()}; },
                        from, span, block);
    };
    add_symmetric_product<S>(count(used), pack, 1, 0, out, threads(), rounding);
  }

  DenseMatrix<T> x_;
  bool by_rows_;
  mutable bool used_quantized_ = false;
  mutable Buffer<T> copies_;
  mutable std::vector<T*> copy_of_;  // by column
  mutable IndexList copied_;         // the column in each slot of copies_
};

}  // namespace

std::unique_ptr<Design> make_design(const DenseMatrix<float>& x, const Vector* centre_by,
                                    ThreadPool& threads) {
  return std::make_unique<DenseDesign<float>>(x, centre_by, threads);
}

std::unique_ptr<Design> make_design(const DenseMatrix<double>& x, const Vector* centre_by,
                                    ThreadPool& threads) {
  return std::make_unique<DenseDesign<double>>(x, centre_by, threads);
}

}  // namespace proxfit
