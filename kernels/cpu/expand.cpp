#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/expand.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstring>

#include "kernels/cpu/expand-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spillway::cpu::HWY_NAMESPACE {
namespace {

using Row = CompressedRow;

const uint8_t* as_bytes(const std::byte* data) { return reinterpret_cast<const uint8_t*>(data); }

HWY_INLINE void expand_run(const Row& row, int64_t first, int64_t count, uint16_t* to) {
  uint32_t start = 0;
  std::memcpy(&start, row.start_of(first), sizeof(start));
  const uint8_t* escapes = as_bytes(row.escapes_from(start));
  const uint8_t* group = as_bytes(row.group_of(first));
  const auto palette = hn::LoadDup128(kBytes, as_bytes(row.palette));
  for (; count > 0; count -= Row::kGroupElements, group += Row::kGroupBytes) {
    for (int64_t place = 0; place < Row::kGroupElements; place += kByteLanes, to += kByteLanes) {
      auto codes = hn::Zero(kBytes);
      for (int bit = 0; bit < Row::kCodeBits; ++bit) {
        const auto set = hn::LoadMaskBits(kBytes, group + bit * Row::kPlaneBytes + place / 8);
        codes = hn::MaskedAddOr(codes, set, codes, splat_byte(1 << bit));
      }
      const auto escaped = codes == splat_byte(Row::kEscape);
      const auto exponents =
          hn::IfThenElse(escaped, hn::Expand(hn::LoadU(kBytes, escapes), escaped),
                         hn::TableLookupBytes(palette, codes));
      escapes += hn::CountTrue(kBytes, escaped);
      const auto tails = hn::LoadU(kBytes, group + Row::kCodeBytes + place);
      const auto put = [&](auto turned, int64_t offset) HWY_ATTR {
        hn::StoreU(hn::RotateRight<1>(hn::BitCast(kHalves, turned)), kHalves, to + offset);
      };
      put(hn::InterleaveWholeLower(kBytes, tails, exponents), 0);
      put(hn::InterleaveWholeUpper(kBytes, tails, exponents), kByteLanes / 2);
    }
  }
}

}  // namespace

Tensor expand(const Tensor& matrix, const Region& region, void* scratch) {
  const int64_t width = region.columns.size();
  const Tensor out =
      Tensor::dense(scratch, DType::bf16, region.rows.size(), round_up(width, Row::kGroupElements));
  for (int64_t i = 0; i < out.rows; ++i) {
    const Row row(matrix, region.rows.begin + i);
    for (int64_t done = 0; done < width; done += Row::kRunElements) {
      expand_run(row, region.columns.begin + done, std::min(Row::kRunElements, width - done),
                 out.row<uint16_t>(i) + done);
    }
  }
  return out.slice_columns(0, width);
}

}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
