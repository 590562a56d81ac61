#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/compress.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "base/error.h"
#include "kernels/cpu/expand-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spillway::cpu::HWY_NAMESPACE {
namespace {

using Row = CompressedRow;

// Takes one row at a time apart, and finds its commonest exponents.
class RowEncoder {
 public:
  explicit RowEncoder(int64_t columns)
      : columns_(columns),
        exponents_(round_up(columns, Row::kGroupElements)),
        tails_(exponents_.size()) {}

  // Returns the number of escapes.
  int64_t read(const std::byte* elements) {
    const int largest = split(reinterpret_cast<const uint8_t*>(elements));
    // Zeros are counted first, so that the search downwards can end once too few elements are left
    // to change the palette.
    const int64_t zeros = count(0) - (std::ssize(exponents_) - columns_);
    std::array<int64_t, Row::kEscape> counts{zeros};
    palette_ = {};
    int64_t unseen = columns_ - zeros;
    int64_t escapes = unseen;
    for (int exponent = largest;; --exponent) {
      int64_t& fewest = *std::ranges::min_element(counts);
      if (unseen <= fewest) return escapes;
      const int64_t found = count(exponent);
      unseen -= found;
      if (found <= fewest) continue;
      escapes -= found - fewest;
      fewest = found;
      palette_[&fewest - counts.data()] = exponent;
    }
  }

  // Writes the row that was read. Its escapes go to the pool from `start` on, and must fit.
  void write(const Row& row, uint32_t start) {
    std::memcpy(row.palette, palette_.data(), Row::kPaletteBytes);
    std::fill(exponents_.begin() + columns_, exponents_.end(), palette_[0]);
    // The escapes gather at the front of the exponents, over those that are done.
    uint8_t* const exponents = exponents_.data();
    const uint8_t* const tails = tails_.data();
    const auto palette = palette_;
    uint32_t escapes = 0;
    for (int64_t column = 0, end = std::ssize(exponents_); column < end; column += kByteLanes) {
      const uint32_t before = start + escapes;
      if (column % Row::kRunElements == 0)
        std::memcpy(row.start_of(column), &before, sizeof(before));
      const auto values = hn::LoadU(kBytes, exponents + column);
      auto codes = splat_byte(Row::kEscape);
      for (int code = Row::kEscape - 1; code >= 0; --code) {
        codes = hn::IfThenElse(values == splat_byte(palette[code]), splat_byte(code), codes);
      }
      auto* const group = reinterpret_cast<uint8_t*>(row.group_of(column));
      const int64_t place = column % Row::kGroupElements;
      for (int bit = 0; bit < Row::kCodeBits; ++bit) {
        hn::StoreMaskBits(kBytes, hn::TestBit(codes, splat_byte(1 << bit)),
                          group + bit * Row::kPlaneBytes + place / 8);
      }
      hn::StoreU(hn::LoadU(kBytes, tails + column), kBytes, group + Row::kCodeBytes + place);
      escapes +=
          hn::CompressStore(values, codes == splat_byte(Row::kEscape), kBytes, exponents + escapes);
    }
    std::copy_n(exponents, escapes, reinterpret_cast<uint8_t*>(row.pool) + start);
  }

 private:
  // Returns the largest exponent. What lies past the row's end becomes zeros.
  int split(const uint8_t* elements) {
    auto largest = hn::Zero(kBytes);
    for (int64_t column = 0; column < std::ssize(exponents_); column += kByteLanes) {
      const auto turned = [&](int64_t byte) HWY_ATTR {
        const int64_t first = std::min(byte, 2 * columns_);
        const auto bytes = load_lanes(kBytes, elements + first, 2 * columns_ - first);
        return hn::BitCast(kBytes, hn::RotateLeft<1>(hn::BitCast(kHalves, bytes)));
      };
      const auto left = turned(2 * column);
      const auto right = turned(2 * column + kByteLanes);
      const auto exponents = hn::ConcatOdd(kBytes, right, left);
      largest = hn::Max(largest, exponents);
      hn::StoreU(exponents, kBytes, &exponents_[column]);
      hn::StoreU(hn::ConcatEven(kBytes, right, left), kBytes, &tails_[column]);
    }
    return hn::ReduceMax(kBytes, largest);
  }

  int64_t count(int exponent) const {
    size_t found = 0;
    for (size_t column = 0; column < exponents_.size(); column += kByteLanes) {
      found +=
          hn::CountTrue(kBytes, hn::LoadU(kBytes, &exponents_[column]) == splat_byte(exponent));
    }
    return static_cast<int64_t>(found);
  }

  int64_t columns_;
  std::vector<uint8_t> exponents_;
  std::vector<uint8_t> tails_;
  std::array<uint8_t, Row::kPaletteBytes> palette_{};
};

// Returns the most escapes that a slab has. With `out`, it also writes the rows that fit.
int64_t encode(const Tensor& matrix, const Tensor& out) {
  std::vector<int64_t> escapes(ceil_div(matrix.rows, kSlabRows) + 1);
  const Loop loop{std::ssize(escapes) - 1, kSlabRows * matrix.columns * kFloatBytes};
  Workers(Workers::available_threads(), {}).run(loop, [&](Range slabs, float*) HWY_ATTR {
    RowEncoder encoder(matrix.columns);
    for (int64_t slab = slabs.begin; slab < slabs.end; ++slab) {
      if (out) std::memset(out.data + slab * out.slab_bytes, 0, out.slab_bytes);
      int64_t total = 0;
      for (int64_t row = slab * kSlabRows; row < std::min((slab + 1) * kSlabRows, matrix.rows);
           ++row) {
        const int64_t start = total;
        total += encoder.read(matrix.row(row));
        if (!out) continue;
        if (const Row place(out, row); total <= place.pool_bytes) encoder.write(place, start);
      }
      escapes[slab] = total;
    }
  });
  return std::ranges::max(escapes);
}

}  // namespace
}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spillway {
namespace cpu {

HWY_EXPORT(encode);

// Returns the least size of a slab.
int64_t encode_slabs(const Tensor& matrix, const Tensor& out) {
  return CompressedRow::fixed_bytes(matrix.columns) +
         round_up(HWY_DYNAMIC_DISPATCH(encode)(matrix, out), CompressedRow::kSlabAlignment);
}

}  // namespace cpu

int64_t least_slab_bytes(const Tensor& matrix) { return cpu::encode_slabs(matrix, {}); }

bool is_slab_size(int64_t slab_bytes, int64_t columns) {
  return columns >= 0 && columns <= slab_bytes &&
         slab_bytes <= std::numeric_limits<uint32_t>::max() &&
         slab_bytes % CompressedRow::kSlabAlignment == 0 &&
         slab_bytes >= CompressedRow::fixed_bytes(columns);
}

void compress(const Tensor& matrix, const Tensor& out) {
  if (!is_slab_size(out.slab_bytes, matrix.columns) ||
      cpu::encode_slabs(matrix, out) > out.slab_bytes) {
    fail("a matrix of {} by {} cannot be compressed into slabs of {} bytes; it needs {}",
         matrix.rows, matrix.columns, out.slab_bytes, least_slab_bytes(matrix));
  }
}

}  // namespace spillway
#endif
