#pragma once

#include <string>

#include "base/json.h"
#include "engine/engine.h"

namespace spillway {

// What a run did. Every figure is counted or timed.
struct Report {
  int64_t requests = 0;
  int64_t finished_requests = 0;  // Error rows included.
  int64_t failed_requests = 0;    // Those of earlier runs included.
  int64_t resumed_requests = 0;   // Finished by earlier runs.

  double load_seconds = 0;
  double run_seconds = 0;
  uint64_t seed = 0;
  Mode mode = Mode::throughput;

  // Filled in by `observe`.
  bool ran = false;  // If not, the job was complete already.
  DeviceInfo device;
  Plan plan;
  Progress progress;
  Traffic traffic;
  KvTraffic kv_traffic;
  int64_t peak_host_bytes = 0;
  int64_t peak_device_bytes = 0;

  void observe(const Engine& engine, const Device& on_device);

  bool finished() const { return finished_requests == requests; }
  double generated_tokens_per_second() const;
  std::string_view bottleneck() const;
  Json to_json() const;
  // A few lines for people.
  std::string summary() const;
};

}  // namespace spillway
