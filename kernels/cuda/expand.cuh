#pragma once

// How kernels read compressed matrices. A warp takes a stretch of a row, one run at a time. Each of
// its lanes takes two strips, half a run apart, so that every access covers neighbouring addresses.

#include "kernels/compression.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/strip.cuh"

namespace spillway::cuda {

inline constexpr int kRunStrips = CompressedRow::kRunElements / (kWarpThreads * kStripElements);

// Long enough that finding the row's parts is a small share of the work.
inline constexpr int kStretchElements = 4 * CompressedRow::kRunElements;

// A grid with a warp for each stretch of a matrix, and some to spare.
inline Grid stretch_grid(int64_t rows, int64_t columns) {
  return strip_grid(rows * ceil_div(columns, kStretchElements), kWarpThreads * kStripElements);
}

// Where this warp's stretch starts, in a stretch_grid. The spare warps get rows past the last.
__device__ inline Place own_stretch(int64_t columns) {
  const unsigned index = blockIdx.x * (blockDim.x / kWarpThreads) + threadIdx.x / kWarpThreads;
  const unsigned stretches = ceil_div(columns, kStretchElements);
  return {index / stretches, index % stretches * kStretchElements};
}

// Moves bit i of a byte to bit 4i.
__device__ inline unsigned spread_bits(unsigned bits) {
  bits = (bits | bits << 12) & 0x000F000F;
  bits = (bits | bits << 6) & 0x03030303;
  return (bits | bits << 3) & 0x11111111;
}

// The sum over the lanes up to and including this one. The whole warp must call this.
__device__ inline unsigned running_sum(unsigned value) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const unsigned earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % kWarpThreads >= distance) value += earlier;
  }
  return value;
}

// Eight bf16 elements, from their codes, which are four bits apart.
__device__ inline uint4 join(unsigned codes, uint2 palette, const std::byte* escapes,
                             unsigned escaped, uint2 tails) {
  uint64_t exponents = uint64_t{__byte_perm(palette.x, palette.y, codes >> 16)} << 32 |
                       __byte_perm(palette.x, palette.y, codes);
#pragma unroll 1
  for (; escaped != 0; escaped &= escaped - 1) {
    exponents |= static_cast<uint64_t>(*escapes++) << 8 * (__ffs(escaped) - 1);
  }
  const auto pair = [](unsigned four_tails, unsigned four_exponents, unsigned selector) {
    const unsigned turned = __byte_perm(four_tails, four_exponents, selector);
    return (turned >> 1 & 0x7FFF7FFF) | (turned << 15 & 0x80008000);
  };
  return {pair(tails.x, exponents, 0x5140), pair(tails.x, exponents, 0x7362),
          pair(tails.y, exponents >> 32, 0x5140), pair(tails.y, exponents >> 32, 0x7362)};
}

// One run of sweep_stretch.
template <typename Visit>
__device__ void sweep_run(const CompressedRow& row, uint2 palette, unsigned first, unsigned end,
                          Visit visit) {
  using Row = CompressedRow;
  const std::byte* escapes =
      row.escapes_from(*reinterpret_cast<const uint32_t*>(row.start_of(first)));
  const auto column_of = [&](int strip) -> unsigned {
    return first + (strip * kWarpThreads + threadIdx.x % kWarpThreads) * kStripElements;
  };

  // All loads are issued before any is waited for.
  unsigned planes[kRunStrips][Row::kCodeBits] = {};
  uint2 tails[kRunStrips] = {};
#pragma unroll
  for (int strip = 0; strip < kRunStrips; ++strip) {
    if (column_of(strip) >= end) continue;
    const std::byte* group = row.group_of(column_of(strip));
    const int place = column_of(strip) % Row::kGroupElements;
    for (int bit = 0; bit < Row::kCodeBits; ++bit) {
      planes[strip][bit] = static_cast<unsigned>(group[bit * Row::kPlaneBytes + place / 8]);
    }
    tails[strip] = *reinterpret_cast<const uint2*>(group + Row::kCodeBytes + place);
  }

  // One scan serves both strips, with a count in each half of a word.
  static_assert(kRunStrips == 2);
  const unsigned escaped[] = {planes[0][0] & planes[0][1] & planes[0][2],
                              planes[1][0] & planes[1][1] & planes[1][2]};
  const unsigned counts = __popc(escaped[0]) | __popc(escaped[1]) << 16;
  const unsigned sums = running_sum(counts);
  const unsigned earlier = sums - counts + (__shfl_sync(kWholeWarp, sums, kWarpThreads - 1) << 16);
#pragma unroll
  for (int strip = 0; strip < kRunStrips; ++strip) {
    if (column_of(strip) >= end) continue;
    unsigned codes = 0;
    for (int bit = 0; bit < Row::kCodeBits; ++bit) codes |= spread_bits(planes[strip][bit]) << bit;
    visit(column_of(strip), join(codes, palette, escapes + (earlier >> 16 * strip & 0xFFFF),
                                 escaped[strip], tails[strip]));
  }
}

// Calls visit(column, eight bf16 elements) for this lane's strips of the stretch, as far as the row
// reaches. The whole warp must call this.
template <typename Visit>
__device__ void sweep_stretch(const Tensor& matrix, Place stretch, Visit visit) {
  const CompressedRow row(matrix, stretch.row);
  uint2 palette = *reinterpret_cast<const uint2*>(row.palette);
  palette.y &= 0xFFFFFF;  // Escapes get zero, for their exponents to be put over.
  const unsigned end = min(stretch.column + kStretchElements, matrix.columns);
  for (unsigned first = stretch.column; first < end; first += CompressedRow::kRunElements) {
    sweep_run(row, palette, first, end, visit);
  }
}

}  // namespace spillway::cuda
