#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/byte_size.h"
#include "engine/model/inputs.h"
#include "engine/model/kv_layer.h"

namespace spillway {

// HostAttention::on_gpu. While one layer in host memory is attended to in its staging cache, the
// blocks that the next one reads are copied into the other, where they keep their numbers. Events
// order the two queues, so the host never waits.
class KvStream {
 public:
  static constexpr int64_t kStagingCaches = 2;
  // Unwanted blocks between two runs cross too, up to the bytes that the link moves in the few
  // microseconds that it takes to start another copy.
  static constexpr int64_t kBridgedBytes = 128 * kKiB;

  // `layers` are all of the decoder's. The arguments outlive it.
  KvStream(std::span<const CachedLayer> layers, Device& device, Queue& compute, KvTraffic& traffic);

  void start_pass(const StackInputs& inputs);
  void attend(int layer, const RotateStore& store, const Attention& attention);

 private:
  struct Run {
    int64_t first_block = 0;
    int64_t end_block = 0;
  };

  static std::vector<Run> runs_to_fetch(const StackInputs& inputs, const CachedLayer& layer);
  void fetch_next(int first_layer);

  std::span<const CachedLayer> layers_;
  Queue& compute_;
  KvTraffic& traffic_;
  std::map<int32_t, std::vector<Run>> runs_;  // This pass's, for each Window::before.
  std::unique_ptr<Event> vacated_;            // Compute is done with the cache to be filled next.
  std::unique_ptr<Event> arrived_;
  std::unique_ptr<Queue> link_;
};

}  // namespace spillway
