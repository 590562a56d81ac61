#pragma once

#include <string>

#include "engine/settings.h"
#include "offload/footprint.h"

namespace spillway {

// The memory that the engine may allocate: the job's limits or what is free, whichever is less,
// minus what the process holds or will need for other things.
class Budget {
 public:
  struct Machine {
    DeviceInfo device;
    int64_t free_device_bytes = 0;
    int64_t free_host_bytes = 0;
    int64_t resident_bytes = 0;  // Of this process.
    int64_t peak_resident_bytes = 0;

    static Machine measure(const Device& device);
  };

  Budget(const EngineSettings& settings, const Machine& machine, int64_t front_end_bytes);

  // What is left beside `need`; negative where it does not fit. On the CPU, both are the same pool.
  Footprint spare(Footprint need) const;
  bool fits(Footprint need) const;
  // As the settings count them.
  Footprint limits() const { return {device_.limit_bytes(), host_.limit_bytes()}; }
  // Says which limit `need` breaks, and the smallest setting that would do.
  std::string explain(Footprint need) const;

 private:
  struct Pool {
    const char* setting;
    std::optional<int64_t> asked_bytes;
    int64_t free_bytes;
    int64_t taken_bytes = 0;  // Counts against the limit, but is not the engine's to allocate.
    int64_t floor_bytes = 0;  // Already reached.

    int64_t limit_bytes() const { return std::min(asked_bytes.value_or(free_bytes), free_bytes); }
    int64_t spare(int64_t bytes) const;
  };

  Footprint pooled(Footprint need) const;

  DeviceInfo device_info_;
  Pool device_;
  Pool host_;
};

}  // namespace spillway
