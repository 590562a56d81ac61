// The innermost loops of products: tiles of sums that stay in registers.

#if defined(SPILLWAY_KERNELS_CPU_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPILLWAY_KERNELS_CPU_TILES_INL_H
#undef SPILLWAY_KERNELS_CPU_TILES_INL_H
#else
#define SPILLWAY_KERNELS_CPU_TILES_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/expand-inl.h"
#include "kernels/cpu/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spillway::cpu::HWY_NAMESPACE {

// The sums take three quarters of the registers. Six rows, and the six being prefetched, fit one
// set of the first-level cache, where rows a power of two apart all fall.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kPanelVectors = HWY_REGISTERS / 8;
inline constexpr int64_t kDotRows = kTileRows * kPanelVectors / 4;
inline constexpr int64_t kDotTokens = 4;

// Some columns of a matrix of words, stored as a dense matrix of their own.
struct Panel {
  float* data = nullptr;
  int64_t first_column = 0;
  int64_t width = 0;  // A multiple of kLanes.
};

// A matrix of words, [depth, columns] with both rounded up to kLanes, cut into panels.
struct Panels {
  float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;

  template <typename Body>
  HWY_INLINE void for_each(const Body& body) const {
    for (int64_t column = 0; column < columns;) {
      const int64_t vectors = ceil_div(columns - column, kLanes);
      // A narrow last panel would have too few sums to hide the instructions' latency.
      const int64_t taken =
          vectors <= kPanelVectors ? vectors : std::min(vectors / 2, kPanelVectors);
      body(Panel{data + column * round_up(depth, kLanes), column, taken * kLanes});
      column += taken * kLanes;
    }
  }

  // Stores the words of each of the rows as a column.
  void pack(const Tensor& rows) const {
    for_each([&](const Panel& panel) HWY_ATTR {
      const int64_t count = std::min(panel.width, columns - panel.first_column);
      transpose_words(rows.slice_rows(panel.first_column, count), panel.data, panel.width);
    });
  }
};

// How the next tile is made ready during this one. Both are optional.
struct Upcoming {
  Tensor rows;  // To prefetch.
  // It may write over this tile's rows, so it advances only over columns that are finished with.
  Expansion* expansion = nullptr;
};
static_assert(kTileRows <= Expansion::kMostRows);

// sums = rows * panels, or += with `resume`. Each word of a row is broadcast, so the rows can stay
// where they lie. Every sum is added up in order of depth, whatever the shapes. Those past the
// panels' columns get any value.
struct OuterTile {
  bool paired = false;
  const std::byte* rows = nullptr;  // [row_count, depth] words, at any address
  int64_t row_bytes = 0;            // From one row to the next.
  int64_t row_count = 0;            // Even, and at most kTileRows.
  int64_t depth = 0;                // At most the panels'.
  float* sums = nullptr;            // [row_count, the panels' columns rounded up to kLanes]
  int64_t sums_stride = 0;
  bool resume = false;
  Upcoming upcoming;
};

void multiply(const OuterTile& tile, const Panels& panels);

// sums = tokens * transpose(weight), with vectors along the depth, so no lane is idle however few
// the tokens.
struct DotTile {
  Tensor weight;          // At most kDotRows rows.
  Tensor tokens;          // Words, as from copy_words.
  float* sums = nullptr;  // [tokens.rows, kDotRows]
  int64_t sums_stride = 0;
  Upcoming upcoming;
};

void multiply(const DotTile& tile);

}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
