#pragma once

#include <array>
#include <vector>

#include "engine/planning/pass_cost.h"
#include "engine/planning/workload.h"

namespace spillway {

struct Forecast {
  double passes = 0;
  double tokens = 0;  // That go through the decoder.
  // The time in passes that each Resource holds up.
  std::array<double, kResourceNames.size()> seconds_by_bottleneck{};

  double seconds() const;
  Resource bottleneck() const;
};

// Plays a job through as the scheduler would, without speculation, on groups of like rows and in
// steps of several passes. Its own time does not grow with the job.
class Forecaster {
 public:
  // Rows that may stop early do so after `usual_new_tokens`.
  Forecaster(const Workload& workload, int64_t usual_new_tokens);

  Forecast forecast(const BatchLimits& limits, const PassCost& cost) const;

 private:
  Forecast rehearse_all(const BatchLimits& limits, const PassCost& cost) const;

  int64_t requests_;
  int64_t
      shared_blocks_;  // Rows come in the order of their prefixes, so about one is held at once.
  RowShape longest_;
  std::vector<RowShape> kinds_;  // Equally common, the longest first.
};

}  // namespace spillway
