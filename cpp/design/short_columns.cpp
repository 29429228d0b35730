#include "design/short_columns.hpp"

namespace proxfit {

ShortColumns::ShortColumns(const Design& design, Indices columns)
    : threads_(&design.threads()), columns_(columns.begin(), columns.end()), cuts_{0} {
  const auto stored = static_cast<Index>(design.entries(columns));
  const Index parts = std::clamp<Index>(stored / (8 * design.rows() + 20000), 1, 8);
  entries_.reserve(stored);
  for (Index k = 0; k < count(columns); ++k) {
    const StoredColumn z = design.stored(columns[k]);
    for (Index e = 0; e < count(z.rows); ++e)
      entries_.push_back({z.values[e], z.rows[e], static_cast<std::int32_t>(k)});
    if (count(cuts_) < parts && count(entries_) * parts >= stored * count(cuts_))
      cuts_.push_back(count(entries_));
  }
  cuts_.push_back(count(entries_));
}

void ShortColumns::multiply(VectorView coefs, VectorSlot out) const {
  out =
      threads_->sum(count(cuts_) - 1, count(out), work(3, count(entries_)), [&](Index part, VectorSlot sum) {
        for (const Entry& entry : std::span(entries_).subspan(cuts_[part], cuts_[part + 1] - cuts_[part]))
          sum[entry.row] += entry.value * coefs[entry.place];
      });
}

void ShortColumns::correlate(VectorView values, VectorSlot out) const {
  out.setZero();
  threads_->run(count(cuts_) - 1, work(4, count(entries_)), [&](Index part) {
    const auto add = [&](Index e) { out[entries_[e].place] += entries_[e].value * values[entries_[e].row]; };
    // Entries far apart take turns, so that none waits for the sum of its own column.
    const Index run = (cuts_[part + 1] - cuts_[part]) / 4;
    for (Index e = cuts_[part]; e < cuts_[part] + run; ++e)
      simd::unroll<4>([&](auto turn) { add(e + turn * run); });
    for (Index e = cuts_[part] + 4 * run; e < cuts_[part + 1]; ++e) add(e);
  });
}

}  // namespace proxfit
