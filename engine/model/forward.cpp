#include "engine/model/forward.h"

#include "engine/model/attention.h"

namespace spillway {
namespace {

// residual = normed = norm(residual)
void norm_stream(const Pass& pass, const WeightKey& key) {
  pass.norm(key, pass.residual, pass.normed);
  pass.ops.run(Convert{pass.normed, pass.residual});
}

void embed(const Pass& pass) {
  const ModelSpec& spec = pass.spec;
  if (spec.embedding.width == 0) {
    pass.look_up(Role::token_embedding, pass.inputs.tokens, pass.residual);
  } else {
    const Tensor rows = pass.memory.embedded.slice_rows(0, pass.tokens);
    const Tensor in = pass.scratch(pass.memory.first_scratch, rows.columns);
    pass.look_up(Role::token_embedding, pass.inputs.tokens, rows);
    pass.ops.run(Convert{rows, in});
    pass.project(pass.key(Role::embedding_projection), in, pass.residual);
  }
  if (std::holds_alternative<LearnedPositions>(spec.positions)) {
    pass.look_up(Role::position_embedding, pass.inputs.positions, pass.residual,
                 /*accumulate=*/true);
  }
  if (spec.embedding.has_norm) norm_stream(pass, pass.key(Role::embedding_norm));
}

void feed_forward(const Pass& pass, int layer) {
  const FeedForwardSpec& block = pass.stack_spec.layers[layer].feed_forward;
  const Tensor hidden = pass.scratch(pass.memory.first_scratch, block.width);
  const Tensor multiplier =
      block.gated ? pass.scratch(pass.memory.second_scratch, block.width) : Tensor{};
  if (block.gated) pass.project(pass.key(Role::gate, layer), pass.normed, hidden);
  pass.project(pass.key(Role::up, layer), pass.normed, block.gated ? multiplier : hidden);
  pass.ops.run(Activate{block.activation, hidden, multiplier});
  pass.add_to_residual(pass.key(Role::down, layer), hidden);
}

// Each block reads pass.normed, and adds to pass.residual.
void run_layer(const Pass& pass, int layer) {
  const Wiring wiring = pass.stack_spec.layers[layer].wiring;
  const bool is_parallel = wiring == Wiring::parallel || wiring == Wiring::parallel_one_norm;
  const auto before_block = [&](Role norm) {
    if (wiring == Wiring::norm_after) return pass.ops.run(Convert{pass.residual, pass.normed});
    if (wiring == Wiring::norm_in_stream) return norm_stream(pass, pass.key(norm, layer));
    pass.norm(pass.key(norm, layer), pass.residual, pass.normed);
  };
  const auto after_block = [&](Role norm) {
    if (wiring == Wiring::norm_after) norm_stream(pass, pass.key(norm, layer));
  };

  before_block(Role::attention_norm);
  const Tensor attended = attend_to_self(pass, layer);
  if (wiring == Wiring::parallel) before_block(Role::feed_forward_norm);
  pass.add_to_residual(pass.key(Role::attention_output, layer), attended);
  after_block(Role::attention_norm);

  if (pass.spec.encoder && pass.stack == Stack::decoder) {
    before_block(Role::cross_norm);
    pass.add_to_residual(pass.key(Role::cross_output, layer), attend_to_source(pass, layer));
  }

  if (!is_parallel) before_block(Role::feed_forward_norm);
  feed_forward(pass, layer);
  after_block(Role::feed_forward_norm);
}

void run_layers(const Pass& pass) {
  embed(pass);
  prepare_attention(pass);
  for (int layer = 0; layer < std::ssize(pass.stack_spec.layers); ++layer) run_layer(pass, layer);
}

Tensor final_norm(const Pass& pass, const Tensor& in, float gain) {
  const Tensor out = pass.normed.slice_rows(0, in.rows);
  if (pass.stack_spec.has_final_norm) {
    pass.norm(pass.key(Role::final_norm), in, out, gain);
  } else {
    pass.ops.run(Convert{in, out});
  }
  return out;
}

// What the head is applied to.
Tensor last_states(const Pass& pass, const Tensor& residual) {
  const Tensor normed = final_norm(pass, residual, pass.spec.head.gain);
  if (pass.spec.embedding.width == 0) return normed;
  const Tensor narrowed = pass.scratch(pass.memory.first_scratch, pass.spec.embedding.width)
                              .slice_rows(0, residual.rows);
  pass.project({Role::head_projection}, normed, narrowed);
  return narrowed;
}

// The rows that get logits.
Tensor select(const Pass& pass, const Tensor& all) {
  const Tensor out = pass.memory.selected.slice_rows(0, pass.inputs.logit_rows.count())
                         .slice_columns(0, all.columns);
  pass.ops.run(Gather{.table = all, .indices = pass.inputs.logit_rows.on_device(), .out = out});
  return out;
}

// Contrastive search needs every token's last state. Returns those of the rows that get logits.
Tensor compare_states(const Pass& pass) {
  const StackInputs& inputs = pass.inputs;
  const Tensor states = last_states(pass, pass.residual);
  pass.ops.run(Resemble{states, inputs.slots.on_device(), pass.memory.state_cache,
                        inputs.chunks.on_host(), inputs.chunks.on_device(),
                        inputs.block_table.on_device(), inputs.cosines.on_device()});
  const Tensor selected = select(pass, states);
  pass.ops.run(Convert{selected, states.slice_rows(0, selected.rows)});
  return states.slice_rows(0, selected.rows);
}

}  // namespace

void encode(const Pass& pass) {
  run_layers(pass);
  final_norm(pass, pass.residual, 1);
  for (int layer = 0; layer < std::ssize(pass.spec.decoder.layers); ++layer)
    cache_source(pass, layer);
}

Tensor decode(const Pass& pass) {
  pass.cache.start_decoder(pass.inputs);
  run_layers(pass);
  const Tensor states = pass.memory.state_cache ? compare_states(pass)
                                                : last_states(pass, select(pass, pass.residual));
  const Tensor logits = pass.memory.logits.slice_rows(0, states.rows);
  pass.project({Role::head}, states, logits);
  return logits;
}

}  // namespace spillway
