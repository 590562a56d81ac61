// The order in which a product streams an operand, plain or compressed.

#if defined(SPILLWAY_KERNELS_CPU_TILE_WALK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPILLWAY_KERNELS_CPU_TILE_WALK_INL_H
#undef SPILLWAY_KERNELS_CPU_TILE_WALK_INL_H
#else
#define SPILLWAY_KERNELS_CPU_TILE_WALK_INL_H
#endif

#include <algorithm>
#include <utility>

#include "kernels/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spillway::cpu::HWY_NAMESPACE {

inline constexpr int64_t kStripRows = 192;

// What `range` has from `first` on, up to `most` of it.
inline Range clip(Range range, int64_t first, int64_t most) {
  return {std::min(first, range.end), std::min(first + most, range.end)};
}

inline Tensor slice(const Tensor& plain, const Region& region) {
  return plain.slice_rows(region.rows.begin, region.rows.size())
      .slice_columns(region.columns.begin, region.columns.size());
}

// Goes through some rows of a matrix a tile at a time: strip by strip, and in each strip block by
// block. The tiles of a compressed matrix are expanded into `scratch`, one over the other.
class TileWalk {
 public:
  // `scratch` has the shape of a tile, whose rows divide a strip, and a stride of whole groups.
  TileWalk(const Tensor& matrix, Range rows, const Tensor& scratch)
      : matrix_(matrix), rows_(rows), scratch_(scratch), next_(tile_at(rows.begin, 0)) {
    prepare_next();
  }

  bool ended() const { return next_.rows.size() == 0; }

  struct Step {
    Range strip;
    Region tile;
    Tensor elements;  // Plain, and valid until `upcoming` is acted on.
    Upcoming upcoming;
    bool ends_strip = false;
  };

  Step take() {
    const bool compressed = matrix_.slab_bytes != 0;
    const Region tile = std::exchange(next_, after(next_));
    const Tensor elements = compressed ? expansion_.finish() : slice(matrix_, tile);
    prepare_next();
    const Range strip = strip_of(tile);
    return {strip, tile, elements,
            compressed ? Upcoming{{}, &expansion_} : Upcoming{slice(matrix_, next_)},
            next_.rows.begin == strip.end};
  }

 private:
  void prepare_next() {
    if (matrix_.slab_bytes != 0) expansion_ = Expansion(matrix_, next_, scratch_, after(next_));
  }

  Region tile_at(int64_t row, int64_t column) const {
    return {clip(rows_, row, scratch_.rows), clip({0, matrix_.columns}, column, scratch_.columns)};
  }

  Range strip_of(const Region& tile) const {
    return clip(rows_, rows_.begin + round_down(tile.rows.begin - rows_.begin, kStripRows),
                kStripRows);
  }

  Region after(const Region& tile) const {
    if (tile.rows.size() == 0) return tile;
    const Range strip = strip_of(tile);
    if (tile.rows.end < strip.end) return tile_at(tile.rows.end, tile.columns.begin);
    if (tile.columns.end < matrix_.columns) return tile_at(strip.begin, tile.columns.end);
    return tile_at(strip.end, 0);
  }

  const Tensor& matrix_;
  Range rows_;
  Tensor scratch_;
  Region next_;
  Expansion expansion_;
};

}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
