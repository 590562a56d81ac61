#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "engine/batching/batch.h"
#include "kernels/device.h"
#include "offload/manifest.h"

namespace spillway {

enum class Mode { throughput, latency };

// Choices that are the planner's, unless an experiment fixes them.
struct Tuning {
  std::optional<bool> compress;
  std::optional<int> host_kv_layers;
  std::optional<HostAttention> host_attention;
};

// The job file's say in how a model is run. What is absent is chosen automatically.
struct EngineSettings {
  Mode mode = Mode::throughput;
  std::optional<DeviceKind> device;
  int gpu_index = 0;
  std::optional<DType> dtype;
  std::optional<Tier> placement;
  std::optional<int64_t> device_bytes;
  std::optional<int64_t> host_bytes;
  std::vector<std::filesystem::path> cache_dirs;
  Tuning tuning;
};

}  // namespace spillway
