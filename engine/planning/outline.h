#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/planning/planner.h"

namespace spillway {

// What `spillway plan` says of a job. Times are forecast, and leave out loading and speculation.
class Outline {
 public:
  Outline(const Task& task, Device& device, bool measures_again);

  bool streams_from_disk() const { return disk_bytes_.has_value(); }
  void advise(std::string sentence) { advice_.push_back(std::move(sentence)); }

  Json to_json() const;
  // A few lines for people.
  std::string summary() const;

 private:
  struct Alternative {
    std::string setting;
    int64_t bytes = 0;
    double seconds = 0;
  };

  void try_more_memory(const Task& task, Device& device, const Budget::Machine& machine,
                       Rates& rates);

  DeviceInfo device_;
  Workload workload_;
  int64_t kv_token_bytes_ = 0;  // In one layer.
  int64_t layers_ = 0;
  Plan plan_;
  DeviceRates rates_;
  std::optional<double> disk_bytes_;
  Forecast at_limit_;
  Forecast if_short_;
  std::vector<Alternative> alternatives_;
  std::vector<std::string> advice_;
};

}  // namespace spillway
