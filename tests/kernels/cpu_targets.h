#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <functional>
#include <set>

#include "kernels/device.h"

namespace spillway {

// Calls `check` with a CPU of each instruction set that this machine has.
inline void for_each_cpu_target(const std::function<void(Device&)>& check) {
  std::set<std::string> checked;
  // Lower bits are better targets. Dropping them one by one walks down to the baseline.
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    const std::unique_ptr<Device> device = open_cpu();
    SCOPED_TRACE(device->info().name);
    if (checked.insert(device->info().name).second) check(*device);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace spillway
