#pragma once

#include <optional>
#include <span>
#include <vector>

#include "offload/copy_ahead.h"
#include "offload/read_ahead.h"

namespace spillway {

// The units of one sweep that are not on the device, as they arrive there: round after round, with
// reads and copies running ahead of their use. While the sweep is not wanted, it waits with its
// buffers full.
class Sweep {
 public:
  struct Buffers {
    std::span<std::byte> read;
    std::span<std::byte> copy;  // Empty on the CPU, which uses a unit where it was read.
  };

  Sweep(std::span<const PlacedUnit> units, const Buffers& buffers, Device& device, Queue& compute) {
    std::vector<Unit> on_disk;
    for (const auto& [unit, memory] : units) {
      if (unit.tier == Tier::disk) on_disk.push_back(unit);
    }
    if (!on_disk.empty())
      disk_.emplace(std::move(on_disk), buffers.read, ReadAhead::Rounds::endless, device);
    if (!units.empty() && !buffers.copy.empty())
      link_.emplace(device, compute, units, disk_ ? &*disk_ : nullptr, buffers.copy);
  }

  UnitView acquire() { return link_ ? link_->acquire() : disk_->acquire(); }
  void release() { link_ ? link_->release() : disk_->release(); }

  Traffic traffic() const {
    Traffic traffic = disk_ ? disk_->traffic() : Traffic{};
    if (link_) traffic.link_bytes = link_->bytes_copied();
    return traffic;
  }

 private:
  std::optional<ReadAhead> disk_;
  std::optional<CopyAhead> link_;
};

}  // namespace spillway
