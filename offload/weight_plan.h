#pragma once

#include <vector>

#include "offload/footprint.h"
#include "offload/manifest.h"

namespace spillway {

// Where each unit stays between passes, and the buffers that the others pass through. On the CPU,
// what is in memory counts as on the device, and nothing is in the host tier.
struct WeightPlan {
  std::vector<Unit> units;
  DType dtype = DType::fp32;  // What ops compute in.
  bool discrete = false;      // Whether a link lies between host and device.
  int units_ahead = 2;        // How many of the largest units each buffer holds.
  // Whether bf16 matrices that stay in host memory are kept compressed: the host tier beside a GPU,
  // and the device tier on the CPU.
  bool compresses = false;

  // The type of a unit in memory. The host tier is never widened, as it has yet to cross the link.
  DType dtype_in(Tier tier, const Unit& unit) const;
  int64_t bytes_in(Tier tier) const;
  // The same with padding, for a tier in memory.
  int64_t room_in(Tier tier) const;
  // The width of the widest table that has rows on disk, or 0.
  int64_t table_columns_on_disk() const;
  // Whether a unit must be converted on each pass, for its type, layout or alignment.
  bool arrives_unready(const Unit& unit) const;

  int sweeps() const;
  // For each sweep.
  int64_t read_buffer_bytes() const;
  int64_t copy_buffer_bytes() const;
  // For them all.
  int64_t conversion_buffer_bytes() const;
  // All that a WeightStream allocates for passes of up to `tokens`.
  Footprint footprint(int64_t tokens) const;

  // Moves units from the disk to `tier` while they fit in `bytes`. The sweeps go first, in order,
  // each spread evenly so that streaming never has to pause; tables get what is left.
  void keep(Tier tier, int64_t bytes);

  // This plan with smaller buffers and less in the host tier: as near as can be to pinning only
  // `bytes`, and to taking no more of the device.
  WeightPlan pinning_only(int64_t bytes, int64_t tokens) const;
};

}  // namespace spillway
