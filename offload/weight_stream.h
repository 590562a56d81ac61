#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "offload/file_watch.h"
#include "offload/row_reader.h"
#include "offload/sweep.h"
#include "offload/weight_plan.h"

namespace spillway {

// Rows of a weight on the device, in the type and layout that ops take.
struct WeightPart {
  Tensor matrix;
  Tensor bias;  // Optional.
  int64_t first_row = 0;
};

// What has been moved while loading, and since.
struct Traffic {
  int64_t loaded_disk_bytes = 0;
  int64_t loaded_link_bytes = 0;
  int64_t disk_bytes = 0;
  int64_t link_bytes = 0;
  double disk_busy_seconds = 0;
  double link_busy_seconds = 0;  // At the rate that the link was measured to have at the start.
};

// Brings the weights to the compute queue in the order of a pass, pass after pass, from wherever
// the plan keeps them. Reads and copies run ahead, into the next pass too. For one thread.
class WeightStream {
 public:
  // Loads the units that stay in memory, and starts on the others. After a request to stop, this
  // and `use` throw Stopped at the next unit.
  WeightStream(WeightPlan plan, int64_t most_tokens, Device& device, Queue& compute,
               std::stop_token stop = {});

  // As it was carried out. Where the system would not pin all that the plan asked for, it has
  // smaller buffers and more on disk, and the user has had a notice.
  const WeightPlan& plan() const { return plan_; }

  // Calls `work` on each part of a weight, which is valid for the ops that `work` puts on the
  // compute queue. The weights of a sweep must be used in their order, with none left out.
  void use(int weight, const std::function<void(const WeightPart&)>& work);

  struct Lookup {
    std::span<const int32_t> host_indices;
    const int32_t* indices = nullptr;  // The same, on the device.
    Tensor out;
    bool accumulate = false;
  };
  // As the op Gather, on a whole table. Tables may be used at any time.
  void gather(int weight, const Lookup& lookup);

  // Keeps more of sweep 0 on the device, in pieces of its memory that stay valid from now on: rows
  // from the slowest tier first, spread evenly over the pass. Call it between passes, with the
  // compute queue idle. Returns the bytes that it added to the device tier.
  int64_t keep_more(std::span<const std::span<std::byte>> room);

  // Throws Error if a file that is streamed has been written to. Call it after a pass, before its
  // results are used.
  void check_files() const { files_.check(); }

  Traffic traffic() const;
  // All that it has allocated there.
  int64_t device_bytes() const { return device_bytes_; }

 private:
  // One unit, or several of one weight that stay on the device and so are joined again.
  struct Step {
    Unit unit;
    UnitView memory;  // Empty on disk.
  };

  Buffer allocate_on_device(int64_t bytes);
  void pin_what_is_allowed(int64_t most_tokens);
  void pin(int64_t most_tokens);
  void place_steps();
  void load();
  void start_streaming();
  std::span<const Step> steps_of(int weight) const;
  Sweep::Buffers buffers_of(int sweep) const;

  WeightPlan plan_;
  FileWatch files_;
  Device& device_;
  Queue& compute_;
  std::stop_token stop_;
  std::unique_ptr<Device> cpu_ = open_cpu();
  std::unique_ptr<Queue> host_ = cpu_->make_queue({});

  std::vector<Step> steps_;
  std::vector<std::deque<int>> turns_;  // For each sweep, its weights from the next one on.
  Traffic traffic_at_start_;
  double link_bytes_per_second_ = 0;
  int64_t device_bytes_ = 0;

  Buffer device_tier_;
  Buffer host_tier_;
  Buffer read_buffer_;
  Buffer copy_buffer_;
  Buffer conversion_buffer_;
  std::optional<RowReader> row_reader_;
  std::deque<Sweep> sweeps_;
};

}  // namespace spillway
