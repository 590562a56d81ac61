#pragma once

#include "base/json.h"
#include "engine/model/model.h"
#include "kernels/device.h"

namespace spillway {

// The most that this machine can do, per second.
struct Ceilings {
  double disk_bytes = 0;
  double link_bytes = 0;  // 0 on the CPU.
  double memory_bytes = 0;
  double operations = 0;

  Json to_json() const;
};

// The disk is the one that holds the model.
Ceilings measure_ceilings(Device& device, DType dtype, const Model& model);

}  // namespace spillway
