#pragma once

#include <memory>
#include <stop_token>
#include <unordered_map>
#include <vector>

#include "engine/batching/scheduler.h"
#include "engine/decoding/decoder.h"
#include "engine/planning/planner.h"
#include "engine/runner.h"
#include "engine/speculation/speculator.h"

namespace spillway {

// The device that the settings ask for; by default a GPU if there is one, and else the CPU.
std::unique_ptr<Device> open_device(const EngineSettings& settings);

struct Progress {
  int64_t passes = 0;
  int64_t prompt_tokens = 0;  // Of the requests whose prompt has been computed.
  int64_t cached_prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t guessed_tokens = 0;
  int64_t right_guesses = 0;
  int64_t pauses = 0;             // Of requests, for want of KV blocks.
  int64_t handed_over_bytes = 0;  // Of weights that came to stay while the job ran.
  // Rows of all passes.
  int64_t encoded_tokens = 0;
  int64_t decoded_tokens = 0;
  int64_t logit_rows = 0;
};

// Turns requests into completions, a pass at a time. For one thread. The models and the device
// outlive it.
class Engine {
 public:
  // Plans for the workload, and loads the weights that stay in memory. Once `stop` is requested,
  // this and `step` soon throw Stopped, and then only the const methods may be used.
  static std::unique_ptr<Engine> start(const Task& task, Device& device,
                                       const std::stop_token& stop = {});

  // `id` is unique among unfinished requests, and comes back in the completion. `saved` is null, or
  // what `unfinished` gave for the same request, under any settings. After the workload's last
  // request, no more may come.
  void submit(int64_t id, Request request, const Json& saved = {});
  // Whether the next pass could use more requests. Submitting only then keeps memory flat.
  bool wants_more() const { return scheduler_.wants_more(); }
  bool idle() const { return scheduler_.idle(); }
  // Runs one pass, and returns the requests that it finished.
  std::vector<Completion> step();

  // The states of the requests that have new tokens.
  std::vector<std::pair<int64_t, Json>> unfinished() const;
  // How far each unfinished request is, from 0 to 1, added up.
  double unfinished_share() const;

  // As it was carried out at the start.
  const Plan& plan() const { return plan_; }
  const Progress& progress() const { return progress_; }
  Traffic traffic() const { return runner_.weights().traffic(); }
  const KvTraffic& kv_traffic() const { return runner_.kv_traffic(); }
  int64_t device_bytes() const { return device_bytes_; }

 private:
  Engine(const Task& task, Device& device, const std::stop_token& stop, const Budget& budget);

  int64_t count_free_tokens();
  Batch next_batch();
  std::optional<Completion> advance(const Batch::Turn& turn, std::span<const Reply> replies);
  void hand_memory_to_weights();

  const ModelSpec& spec_;
  Device& device_;
  std::unique_ptr<Track> track_ = device_.make_track("passes");
  int64_t requests_to_come_;
  Rates rates_;
  Plan plan_;
  Buffer drafts_memory_;  // Once weights have taken it over.
  Runner runner_;
  Speculator speculator_;
  int64_t device_bytes_ = runner_.device_bytes() + speculator_.device_bytes();
  int64_t free_tokens_ = count_free_tokens();
  Scheduler scheduler_{plan_.batch};
  LogitEditor editor_{spec_.vocabulary};
  std::unordered_map<int64_t, Decoder> decoders_;
  Progress progress_;
};

}  // namespace spillway
