#include "engine/model/kv_on_cpu.h"

#include <algorithm>
#include <numeric>

namespace spillway {
namespace {

Tensor shaped_like(const Tensor& shape, const Tensor& room) {
  return room.slice_rows(0, shape.rows).slice_columns(0, shape.columns);
}

Tensor rows_from(int64_t first, const Tensor& tensor) {
  return tensor ? tensor.slice_rows(first, tensor.rows - first) : Tensor{};
}

// The op for the rows from `first` on.
RotateStore rows_from(int64_t first, RotateStore op) {
  for (Tensor* tensor : {&op.queries, &op.keys, &op.values, &op.rotation})
    *tensor = rows_from(first, *tensor);
  op.slots += first;
  return op;
}

}  // namespace

bool KvOnCpu::supports(const ModelSpec& spec) {
  return !spec.encoder && !std::holds_alternative<DistanceBuckets>(spec.positions);
}

// Each fresh chunk has two tokens or more, and may leave most of its last block empty.
int64_t KvOnCpu::staging_blocks(const BatchLimits& limits) {
  const int64_t chunks = std::min(limits.chunks(), limits.tokens / 2);
  return std::min((limits.tokens + chunks * (kBlockTokens - 1)) / kBlockTokens, limits.kv_blocks);
}

KvOnCpu::Arrays::Arrays(const ModelSpec& spec, DType dtype, const BatchLimits& limits,
                        Arena& device, Arena& pinned)
    : chunks(limits.chunks(), device, pinned),
      slots(limits.tokens, device, pinned),
      block_table(staging_blocks(limits), device, pinned) {
  if (!supports(spec)) {
    fail(
        "the CPU cannot attend beside a GPU for an encoder-decoder model; set "
        "tuning.host_attention to gpu");
  }
  int64_t query_width = 0;
  int64_t kv_width = 0;
  for (const LayerSpec& layer : spec.decoder.layers) {
    query_width = std::max(query_width, layer.attention.query_width());
    kv_width = std::max(kv_width, layer.attention.kv_width());
  }
  queries = pinned.take_padded(dtype, limits.tokens, query_width);
  keys = pinned.take_padded(dtype, limits.tokens, kv_width);
  values = pinned.take_padded(dtype, limits.tokens, kv_width);
  results = pinned.take_padded(dtype, limits.tokens, query_width);
  const int64_t workspace_bytes = open_cpu()->workspace_bytes({dtype});
  workspace = {pinned.take(workspace_bytes), static_cast<size_t>(workspace_bytes)};
}

KvOnCpu::KvOnCpu(Arrays& arrays, Device& cpu, Device& gpu, Queue& compute, KvTraffic& traffic)
    : arrays_(arrays),
      compute_(compute),
      traffic_(traffic),
      host_(cpu.make_queue(arrays.workspace)),
      sent_(gpu.make_event()) {}

void KvOnCpu::start_pass(const StackInputs& inputs) {
  const std::span<const Chunk> all = inputs.chunks.on_host();
  const auto first_fresh = std::ranges::partition_point(all, [](const Chunk& chunk) {
    return chunk.tokens == 1 || chunk.context_tokens > chunk.tokens;
  });
  inputs_ = &inputs;
  cpu_chunks_ = {all.begin(), first_fresh};
  cpu_rows_ = first_fresh == all.end() ? inputs.tokens.count() : first_fresh->first_token;

  const std::span<Chunk> chunks = arrays_.chunks.stage(all.end() - first_fresh);
  const std::span<int32_t> slots = arrays_.slots.stage(inputs.tokens.count() - cpu_rows_);
  std::copy(first_fresh, all.end(), chunks.begin());
  int32_t blocks = 0;
  for (Chunk& chunk : chunks) {
    chunk.first_token -= static_cast<int32_t>(cpu_rows_);
    chunk.first_block = blocks;
    const std::span<int32_t> own = slots.subspan(chunk.first_token, chunk.tokens);
    std::iota(own.begin(), own.end(), blocks * kBlockTokens);
    blocks += static_cast<int32_t>(ceil_div(chunk.tokens, kBlockTokens));
  }
  const std::span<int32_t> table = arrays_.block_table.stage(blocks);
  std::iota(table.begin(), table.end(), 0);
  arrays_.chunks.send_staged(compute_);
  arrays_.slots.send_staged(compute_);
  arrays_.block_table.send_staged(compute_);
}

// The pinned arrays serve every layer: the GPU has read the last results by the time of `sent_`.
void KvOnCpu::attend(const KvLayer& home, const RotateStore& store, const Attention& attention) {
  const auto send = [&](const Tensor& tensor, const Tensor& room) {
    const Tensor on_host = shaped_like(tensor, room);
    compute_.run(Convert{tensor, on_host});
    traffic_.to_host_bytes += tensor.dense_bytes();
    return on_host;
  };
  const RotateStore host_store{send(store.queries.slice_rows(0, cpu_rows_), arrays_.queries),
                               send(store.keys, arrays_.keys),
                               send(store.values, arrays_.values),
                               inputs_->host_rotation,
                               inputs_->slots.on_host().data(),
                               home,
                               store.pairing};
  compute_.record(*sent_);
  attend_on_gpu(store, attention);

  sent_->synchronize();
  attend_on_cpu(host_store, attention);
  const Tensor out = attention.out.slice_rows(0, cpu_rows_);
  compute_.run(Convert{shaped_like(out, arrays_.results), out});
  traffic_.to_device_bytes += out.dense_bytes();
}

void KvOnCpu::attend_on_gpu(const RotateStore& store, Attention attention) {
  RotateStore fresh = rows_from(cpu_rows_, store);
  fresh.slots = arrays_.slots.on_device();
  compute_.run(fresh);

  attention.queries = fresh.queries;
  attention.host_chunks = arrays_.chunks.on_host();
  attention.chunks = arrays_.chunks.on_device();
  attention.block_table = arrays_.block_table.on_device();
  attention.out = rows_from(cpu_rows_, attention.out);
  compute_.run(attention);
}

// `store` has the keys and values of all the rows, and the queries of the CPU's.
void KvOnCpu::attend_on_cpu(const RotateStore& store, Attention attention) {
  // The fresh chunks' keys come first too, for other chunks may share their blocks.
  RotateStore keys_only = store;
  keys_only.queries = {};
  host_->run(rows_from(cpu_rows_, keys_only));
  RotateStore own = store;
  own.keys.rows = own.values.rows = cpu_rows_;
  host_->run(own);

  attention.queries = store.queries;
  attention.cache = store.cache;
  attention.host_chunks = cpu_chunks_;
  attention.chunks = cpu_chunks_.data();
  attention.block_table = inputs_->block_table.on_host().data();
  attention.out = shaped_like(store.queries, arrays_.results);
  attention.slopes = inputs_->slopes.on_host().data();
  host_->run(attention);
}

}  // namespace spillway
