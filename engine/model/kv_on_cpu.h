#pragma once

#include <memory>
#include <span>

#include "engine/model/inputs.h"
#include "engine/model/kv_layer.h"

namespace spillway {

// HostAttention::on_cpu. Only the CPU touches the layers in host memory, so their blocks never
// cross the link. It stores every new key and value, and attends for the first rows of the batch.
// The other rows are the fresh chunks, which have several tokens and start at position 0. They need
// no keys but their own, so the GPU attends for them meanwhile, in a staging cache.
class KvOnCpu {
 public:
  // An encoder's sources and learned distance terms are only ever put where the GPU attends.
  static bool supports(const ModelSpec& spec);
  static int64_t staging_blocks(const BatchLimits& limits);

  struct Arrays {
    // Throws Error unless it supports the model.
    Arrays(const ModelSpec& spec, DType dtype, const BatchLimits& limits, Arena& device,
           Arena& pinned);

    // In pinned memory, with a row for each token.
    Tensor queries, keys, values, results;
    std::span<std::byte> workspace;  // The CPU's.
    // The fresh chunks as a batch of their own, in the staging cache.
    Upload<Chunk> chunks;
    Upload<int32_t> slots, block_table;
  };

  // The arguments outlive it.
  KvOnCpu(Arrays& arrays, Device& cpu, Device& gpu, Queue& compute, KvTraffic& traffic);

  // `inputs` last until the pass ends.
  void start_pass(const StackInputs& inputs);
  // Waits for the GPU's work so far, and returns when the CPU's is done.
  void attend(const KvLayer& home, const RotateStore& store, const Attention& attention);

 private:
  void attend_on_gpu(const RotateStore& store, Attention attention);
  void attend_on_cpu(const RotateStore& store, Attention attention);

  Arrays& arrays_;
  Queue& compute_;
  KvTraffic& traffic_;
  std::unique_ptr<Queue> host_;
  std::unique_ptr<Event> sent_;

  // Of this pass.
  const StackInputs* inputs_ = nullptr;
  std::span<const Chunk> cpu_chunks_;
  int64_t cpu_rows_ = 0;
};

}  // namespace spillway
