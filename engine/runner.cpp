#include "engine/runner.h"

namespace spillway {
namespace {

std::span<std::byte> take_bytes(Arena& arena, int64_t bytes) {
  return {arena.take(bytes), static_cast<size_t>(bytes)};
}

}  // namespace

Runner::Arrays::Arrays(const ModelSpec& spec, DType dtype, const BatchLimits& limits,
                       const Device& owner, Arena& device, Arena& pinned)
    : workspace(take_bytes(device, owner.workspace_bytes(work_limits(spec, dtype, limits)))),
      activations(spec, dtype, limits, device),
      decoder(spec, Stack::decoder, limits, device, pinned),
      copies(limits.chunks(), device, pinned),
      chooser(spec, limits, device, pinned) {
  if (spec.encoder) encoder.emplace(spec, Stack::encoder, limits, device, pinned);
}

Footprint Runner::footprint(const ModelSpec& spec, DType dtype, const BatchLimits& limits,
                            const Device& device) {
  return footprint_of<Arrays>(spec, dtype, limits, device);
}

Runner::Runner(const Model& model, WeightPlan weights, const BatchLimits& limits, Device& device,
               std::stop_token stop)
    : model_(model),
      limits_(limits),
      arrays_(device, model.spec(), weights.dtype, limits, device),
      toucher_([this, on_host = !weights.discrete] {
        if (on_host) arrays_->activations.touch();
      }),
      queue_(device.make_queue(arrays_->workspace)),
      weights_(std::move(weights), most_rows_looked_up(model.spec(), limits), device, *queue_,
               std::move(stop)) {}

// After a failed pass the queue may still hold work, which must end before the weights are freed.
Runner::~Runner() { queue_.reset(); }

Replies Runner::run(const Batch& batch, const Questions& questions) {
  Arrays& arrays = *arrays_;
  Queue& queue = *queue_;
  copy_blocks(batch.copies);
  if (!batch.encoder.tokens.empty()) {
    arrays.encoder->send(batch, queue);
    encode({model_, arrays.activations, weights_, queue, Stack::encoder, *arrays.encoder});
  }
  arrays.decoder.send(batch, queue);

  const Tensor logits =
      decode({model_, arrays.activations, weights_, queue, Stack::decoder, arrays.decoder});
  const bool compares = static_cast<bool>(arrays.activations.state_cache);
  if (compares) arrays.decoder.cosines.fetch(std::ssize(batch.decoder.chunks), queue);
  Replies replies = arrays.chooser.choose(batch, logits, questions, queue);
  for (size_t branch = 0; compares && branch < replies.branches.size(); ++branch) {
    replies.branches[branch].resemblance =
        arrays.decoder.cosines.on_host()[batch.turn_chunks[branch]];
  }
  weights_.check_files();
  return replies;
}

std::vector<std::span<std::byte>> Runner::shrink_cache(std::span<const BlockCopy> moves,
                                                       int64_t blocks) {
  while (!moves.empty()) {
    const int64_t count = std::min(std::ssize(moves), limits_.chunks());
    copy_blocks(moves.first(count));
    queue_->synchronize();
    moves = moves.subspan(count);
  }
  std::vector<std::span<std::byte>> freed;
  for (const KvLayer& layer : arrays_->activations.kv_cache) {
    const auto end_of = [&](int64_t count) {
      return layer.data + round_up(count * layer.block_bytes(), Arena::kAlignment);
    };
    freed.emplace_back(end_of(blocks), end_of(limits_.kv_blocks));
  }
  limits_.kv_blocks = blocks;
  return freed;
}

void Runner::copy_blocks(std::span<const BlockCopy> copies) {
  if (copies.empty()) return;
  arrays_->copies.send(copies, *queue_);
  const auto copy_in = [&](std::byte* data, int64_t block_bytes) {
    queue_->run(CopyBlocks{data, block_bytes, arrays_->copies.on_device(), std::ssize(copies)});
  };
  for (const KvLayer& layer : arrays_->activations.kv_cache)
    copy_in(layer.data, layer.block_bytes());
  if (const Tensor& states = arrays_->activations.state_cache)
    copy_in(states.data, states.row(kBlockTokens) - states.data);
}

}  // namespace spillway
