#include "benchmarks/ceilings.h"

#include <algorithm>

#include "base/byte_size.h"
#include "engine/planning/probes.h"
#include "kernels/link_rate.h"

namespace spillway {
namespace {

double measure_link(Device& device) {
  const int64_t bytes = std::min(512 * kMiB, device.free_bytes() / 4);
  const Buffer pinned = device.allocate_pinned(bytes);
  const Buffer on_device = device.allocate(bytes);
  return measure_link_bytes_per_second(*device.make_queue({}), on_device.get(), pinned.get(),
                                       bytes);
}

}  // namespace

Json Ceilings::to_json() const {
  return {{"disk_bytes_per_second", disk_bytes},
          {"link_bytes_per_second", link_bytes > 0 ? Json(link_bytes) : Json()},
          {"memory_bytes_per_second", memory_bytes},
          {"operations_per_second", operations}};
}

Ceilings measure_ceilings(Device& device, DType dtype, const Model& model) {
  return {probe_disk(model.weights().list, {.buffer_bytes = 128 * kMiB, .sweep_seconds = 0.7}),
          device.info().discrete() ? measure_link(device) : 0,
          device.measure_memory_bytes_per_second(), device.measure_operations_per_second(dtype)};
}

}  // namespace spillway
