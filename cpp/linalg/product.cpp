#include "linalg/product.hpp"

#include <algorithm>

#include "linalg/simd.hpp"
#include "runtime/buffer.hpp"

namespace proxfit {
namespace {

using simd::kStrip;
constexpr Index kLanes = simd::kLanes<double>, kPanel = simd::kPanel<double>;
constexpr Index kTaskRows = 240, kTaskCols = 384, kDepth = 256;  // a packed block stays in the second level

struct Destination {
  double* corner;
  Index stride, rows, cols;
  double factor;
  bool add;
};

// One packed panel times a strip of b, which is read in place.
template <int V>
[[gnu::noinline]] void multiply_tile(const double* panel, const double* strip, const Operand& b, Index depth,
                                     const Destination& out) {
  simd::Packet<double> sums[kStrip][V];
  Index offsets[kStrip];
  simd::unroll<kStrip * V>([&](auto i) { sums[i / V][i % V] = simd::broadcast(0.0); });
  simd::unroll<kStrip>([&](auto j) { offsets[j] = std::min<Index>(j, out.cols - 1) * b.col_step; });
  for (const double* end = panel + depth * kPanel; panel < end; panel += kPanel, strip += b.row_step) {
    simd::Packet<double> left[V];
    simd::unroll<V>([&](auto v) { left[v] = simd::load<double>(panel + v * kLanes); });
    simd::unroll<kStrip>([&](auto j) {
      const auto right = simd::broadcast(strip[offsets[j]]);
      simd::unroll<V>([&](auto v) { sums[j][v] = simd::pmadd(left[v], right, sums[j][v]); });
    });
  }
  if (out.rows == V * kLanes && out.cols == kStrip) {
    const auto factor = simd::broadcast(out.factor);
    simd::unroll<kStrip * V>([&](auto i) {
      double* to = out.corner + i / V * out.stride + i % V * kLanes;
      const auto before = out.add ? simd::load<double>(to) : simd::broadcast(0.0);
      simd::pstoreu(to, simd::pmadd(factor, sums[i / V][i % V], before));
    });
    return;
  }
  double edge[kStrip][V * kLanes];
  simd::unroll<kStrip * V>([&](auto i) { simd::pstoreu(&edge[i / V][i % V * kLanes], sums[i / V][i % V]); });
  for (Index j = 0; j < out.cols; ++j) {
    double* to = out.corner + j * out.stride;
    for (Index i = 0; i < out.rows; ++i) to[i] = (out.add ? to[i] : 0) + out.factor * edge[j][i];
  }
}

void pack(const Operand& a, Index top, Index bottom, Index first, Index depth, double* to) {
  for (Index row = top; row < bottom; row += kPanel) {
    const Index height = std::min(kPanel, bottom - row);
    for (Index k = 0; k < depth; ++k, to += kPanel) {
      const double* from = a.at(row, first + k);
      if (a.row_step == 1 && height == kPanel) {
        simd::unroll<3>(
            [&](auto v) { simd::pstoreu(to + v * kLanes, simd::load<double>(from + v * kLanes)); });
        continue;
      }
      simd::unroll<3>([&](auto v) { simd::pstoreu(to + v * kLanes, simd::broadcast(0.0)); });
      for (Index i = 0; i < height; ++i) to[i] = from[i * a.row_step];
    }
  }
}

void multiply(double factor, const Operand& a, const Operand& b, bool add, MatrixSlot out, Team& team) {
  if (out.size() == 0) return;
  if (a.cols == 0 && !add) out.setZero();
  if (a.cols == 0) return;
  const Index height = round_up(blocks_of(a.rows, blocks_of(a.rows, kTaskRows)), kPanel);
  const Index width = round_up(blocks_of(b.cols, blocks_of(b.cols, kTaskCols)), kStrip);
  const Index step = blocks_of(a.cols, blocks_of(a.cols, kDepth)), down = blocks_of(a.rows, height);
  team.run(down * blocks_of(b.cols, width), work(a.rows, a.cols, b.cols + 16) / kLanes, [&](Index task) {
    const Index top = task % down * height, bottom = std::min(top + height, a.rows);
    const Index left = task / down * width, right = std::min(left + width, b.cols);
    const Buffer<double> packed(height * step);
    for (Index first = 0; first < a.cols; first += step) {
      const Index depth = std::min(step, a.cols - first);
      pack(a, top, bottom, first, depth, packed.data());
      for (Index col = left; col < right; col += kStrip) {
        for (Index row = top; row < bottom; row += kPanel) {
          const Destination tile{.corner = &out(row, col),
                                 .stride = out.outerStride(),
                                 .rows = std::min(kPanel, bottom - row),
                                 .cols = std::min<Index>(kStrip, right - col),
                                 .factor = factor,
                                 .add = add || first > 0};
          simd::with_registers<double>(tile.rows, [&](auto v) {
            multiply_tile<v>(packed.data() + (row - top) * depth, b.at(first, col), b, depth, tile);
          });
        }
      }
      if (first > 0) team.poll();
    }
  });
}

}  // namespace

void set_product(const Operand& a, const Operand& b, MatrixSlot out, Team& team) {
  multiply(1, a, b, false, out, team);
}

void add_product(double factor, const Operand& a, const Operand& b, MatrixSlot out, Team& team) {
  multiply(factor, a, b, true, out, team);
}

Matrix product(const Operand& a, const Operand& b, Team& team) {
  Matrix out(a.rows, b.cols);
  set_product(a, b, out, team);
  return out;
}

}  // namespace proxfit
