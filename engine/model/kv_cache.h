#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/model/kv_on_cpu.h"
#include "engine/model/kv_stream.h"
#include "offload/footprint.h"

namespace spillway {

// The keys and values of every decoder layer, with its sources' too. Beside a GPU, the layers that
// BatchLimits::host_kv asks for keep all their blocks in pinned memory, under the same numbers. For
// one thread.
class KvCache {
 public:
  // Throws Error if the limits ask for HostAttention::on_cpu and this model cannot have it.
  static Footprint footprint(const ModelSpec& spec, DType dtype, const BatchLimits& limits,
                             const Device& device);

  KvCache(const ModelSpec& spec, DType dtype, const BatchLimits& limits, Device& device,
          Queue& compute);

  // For a cache on the CPU: takes the page faults of the first blocks. Any thread may call it.
  void touch(int64_t blocks) const;

  // Between passes, with the compute queue synchronized. The copies have just been sent.
  void copy_blocks(const Upload<BlockCopy>& copies);
  // Between passes: from now on only the first `blocks` are used. Returns the device memory freed.
  std::vector<std::span<std::byte>> shrink(int64_t blocks);

  // Stores a source's keys and values for a decoder layer. Sets op.cache itself.
  void store_source(int layer, RotateStore op);
  // Comes after any encoder's work, and before the decoder's. `inputs` have been sent.
  void start_decoder(const StackInputs& inputs);

  // The cache that a layer's ops are to name. It holds the layer's blocks from the layer's call of
  // `attend` until the next layer's.
  const KvLayer& for_ops(Stack stack, int layer) const;
  // Has the effect of running the two ops of self-attention, but that it may leave the queries in
  // any state. Each layer calls it once in a pass, in order.
  void attend(Stack stack, int layer, const RotateStore& store, const Attention& attention);

  int64_t device_bytes() const { return arrays_.footprint().device_bytes; }
  const KvTraffic& traffic() const { return traffic_; }

 private:
  struct Arrays {
    Arrays(const ModelSpec& spec, DType dtype, const BatchLimits& limits, const Device& owner,
           Arena& device, Arena& pinned);

    std::vector<CachedLayer> layers;
    std::vector<KvLayer> numbered;  // The device's arrays that have a place for every block.
    std::optional<KvOnCpu::Arrays> for_cpu;
  };

  Queue& compute_;
  int64_t blocks_;
  KvTraffic traffic_;
  Allocated<Arrays> arrays_;
  std::span<const CachedLayer> layers_ = arrays_->layers;
  std::unique_ptr<Device> cpu_ = open_cpu();
  std::unique_ptr<Queue> host_ = cpu_->make_queue({});
  // With layers on the host, there is one of these.
  std::optional<KvStream> stream_;
  std::optional<KvOnCpu> on_cpu_;
};

}  // namespace spillway
