#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/expand.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstring>

#include "kernels/cpu/expand-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spillway::cpu::HWY_NAMESPACE {

Expansion::Expansion(const Tensor& matrix, const Region& region, const Tensor& to,
                     const Region& later)
    : out_(to.slice_rows(0, region.rows.size()).slice_columns(0, region.columns.size())),
      rows_(out_.columns > 0 ? out_.rows : 0),
      width_(rows_ > 0 ? round_up(out_.columns, Row::kGroupElements) : 0) {
  const auto bytes = [](const std::byte* data) { return reinterpret_cast<const uint8_t*>(data); };
  for (int64_t i = 0; i < rows_; ++i) {
    const Row row(matrix, region.rows.begin + i);
    const std::byte* const place = row.start_of(region.columns.begin);
    uint32_t start = 0;
    std::memcpy(&start, place, sizeof(start));
    const std::byte* const escapes = row.escapes_from(start);
    const std::byte* const group = row.group_of(region.columns.begin);
    cursors_[i] = {bytes(row.palette),    bytes(group),
                   bytes(escapes),        bytes(row.pool + row.pool_bytes),
                   out_.row<uint16_t>(i), 0};
    if (i >= later.rows.size()) continue;
    cursors_[i].later_bytes =
        Row(matrix, later.rows.begin + i).group_of(later.columns.begin) - group;
    // The next slab has its small parts in much the same places.
    __builtin_prefetch(row.palette + matrix.slab_bytes);
    __builtin_prefetch(place + matrix.slab_bytes);
    for (int64_t byte = 0; byte < kLineBytes + width_ / 32; byte += kLineBytes) {
      __builtin_prefetch(escapes + matrix.slab_bytes + byte);
    }
  }
}

Tensor Expansion::finish() {
  for (int64_t row = 0; row < rows_; ++row) {
    Cursor cursor = cursors_[row];  // Stays in registers.
    for (const uint16_t* end = out_.row<uint16_t>(row) + width_; cursor.to < end;)
      cursor.expand_group();
  }
  return out_;
}

}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
