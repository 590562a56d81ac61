// Reading compressed matrices.

#if defined(SPILLWAY_KERNELS_CPU_EXPAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPILLWAY_KERNELS_CPU_EXPAND_INL_H
#undef SPILLWAY_KERNELS_CPU_EXPAND_INL_H
#else
#define SPILLWAY_KERNELS_CPU_EXPAND_INL_H
#endif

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

// The region as plain bf16, in `scratch`, where each row takes a whole number of groups.
Tensor expand(const Tensor& matrix, const Region& region, void* scratch);

}  // namespace spillway::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
