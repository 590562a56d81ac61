// Reading compressed matrices.

#if defined(SPILLWAY_KERNELS_CPU_EXPAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPILLWAY_KERNELS_CPU_EXPAND_INL_H
#undef SPILLWAY_KERNELS_CPU_EXPAND_INL_H
#else
#define SPILLWAY_KERNELS_CPU_EXPAND_INL_H
#endif

#include <algorithm>
#include <span>
#include <utility>

#include "kernels/compression.h"
#include "kernels/cpu/vectors-inl.h"
#include "kernels/cpu/workers.h"

HWY_BEFORE_NAMESPACE();
namespace spillway::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<uint8_t> kBytes;
inline constexpr hn::ScalableTag<uint16_t> kHalves;
inline constexpr int64_t kByteLanes = hn::MaxLanes(kBytes);

HWY_INLINE auto splat_byte(int value) { return hn::Set(kBytes, static_cast<uint8_t>(value)); }

// Some rows and columns of a matrix. The first column is a multiple of kRunElements.
struct Region {
  Range rows;
  Range columns;
};

// Writes a region of a compressed matrix out as plain bf16, from left to right, in whole groups.
// It goes in small steps, so that a product can run them on units that it leaves idle.
class Expansion {
 public:
  static constexpr int64_t kMostRows = 6;

  Expansion() = default;
  // `to` is at least as large as the region. `later` is prefetched on the way, unless it is empty.
  Expansion(const Tensor& matrix, const Region& region, const Tensor& to, const Region& later = {});

  // Writes one more group, if it ends at or before this column of `to`.
  HWY_INLINE void advance(int64_t column) {
    if (next_end_ > std::min(column, width_)) return;
    cursors_[next_row_].expand_group();
    if (++next_row_ < rows_) return;
    next_row_ = 0;
    next_end_ += Row::kGroupElements;
  }

  // Writes the rest, and returns the region. It is the last call.
  Tensor finish();

 private:
  using Row = CompressedRow;

  struct Cursor {
    HWY_INLINE void expand_group() {
      // Copies, since vectors of bytes may alias anything.
      const uint8_t* const from = std::exchange(group, group + Row::kGroupBytes);
      uint16_t* const out = std::exchange(to, to + Row::kGroupElements);
      const uint8_t* next_escape = std::min(escapes, pool_end);
      __builtin_prefetch(from + later_bytes);
      __builtin_prefetch(from + later_bytes + Row::kGroupBytes / 2);
      for (int64_t place = 0; place < Row::kGroupElements; place += kByteLanes) {
        auto codes = hn::Zero(kBytes);
        for (int bit = 0; bit < Row::kCodeBits; ++bit) {
          const auto set = hn::LoadMaskBits(kBytes, from + bit * Row::kPlaneBytes + place / 8);
          codes = hn::MaskedAddOr(codes, set, codes, splat_byte(1 << bit));
        }
        const auto escaped = codes == splat_byte(Row::kEscape);
        const auto exponents =
            hn::IfThenElse(escaped, hn::Expand(hn::LoadU(kBytes, next_escape), escaped),
                           hn::TableLookupBytes(hn::LoadDup128(kBytes, palette), codes));
        next_escape += hn::CountTrue(kBytes, escaped);
        const auto tails = hn::LoadU(kBytes, from + Row::kCodeBytes + place);
        const auto put = [&](auto turned, int64_t offset) HWY_ATTR {
          hn::StoreU(hn::RotateRight<1>(hn::BitCast(kHalves, turned)), kHalves, out + offset);
        };
        put(hn::InterleaveWholeLower(kBytes, tails, exponents), place);
        put(hn::InterleaveWholeUpper(kBytes, tails, exponents), place + kByteLanes / 2);
      }
      escapes = next_escape;
    }

    const uint8_t* palette;
    const uint8_t* group;
    const uint8_t* escapes;
    const uint8_t* pool_end;
    uint16_t* to;
    int64_t later_bytes;
  };

  Cursor cursors_[kMostRows];
  Tensor out_;
  // Both are 0 for an empty region. The width is rounded up to whole groups.
  int64_t rows_ = 0;
  int64_t width_ = 0;
  int64_t next_row_ = 0;
  int64_t next_end_ = Row::kGroupElements;
};

}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
