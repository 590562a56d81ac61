#pragma once

#include <functional>
#include <string>
#include <vector>

#include "benchmarks/ceilings.h"
#include "engine/job/run_job.h"

namespace spillway {

struct BenchOptions {
  JobSource job;                       // Overrides each standard run's own settings.
  std::string shape;                   // Empty for each run's own, or the job's model.
  std::vector<std::string> workloads;  // Empty for the device's usual ones, or the job's input.
  RunOptions run{.most_seconds = 180};
};

// One run, beside the ceilings that were measured just before it.
struct Measurement {
  std::string workload;
  std::string model;
  std::string setting;
  Ceilings ceilings;
  Report report;
  Ceilings achieved;               // The run's own rates, in the same units.
  std::optional<double> roofline;  // Tokens a second, for a whole workload.

  Json to_json() const;
  std::string summary() const;
};

// For other engines to do the same work: the model's folder and one workload's rows.
Json prepare_bench(const BenchOptions& options);

// Runs each workload as `spillway run` would, and hands over each result as it comes.
void run_bench(const BenchOptions& options,
               const std::function<void(const Measurement&)>& on_result);

}  // namespace spillway
