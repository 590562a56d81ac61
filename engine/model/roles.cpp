#include "engine/model/roles.h"

namespace spillway {
namespace {

struct Lister {
  const ModelSpec& spec;
  std::vector<WeightShape>& weights;
  Stack stack;
  Stack sweep = stack;
  int layer = 0;

  void list_stack() {
    list_embedding();
    for (const LayerSpec& layer_spec : spec.stack(stack).layers) {
      list_layer(layer_spec);
      ++layer;
    }
    layer = 0;
    if (spec.stack(stack).has_final_norm) norm(Role::final_norm);
    stack == Stack::encoder ? list_cross_keys() : list_head();
  }

  void list_embedding() {
    table(Role::token_embedding, spec.vocabulary, spec.table_width());
    if (const auto* learned = std::get_if<LearnedPositions>(&spec.positions)) {
      table(Role::position_embedding, learned->first_row + spec.context_tokens, spec.width);
    }
    if (const auto* distances = std::get_if<DistanceBuckets>(&spec.positions)) {
      table(Role::distance_table, distances->buckets, spec.query_heads());
      if (has_summaries())
        table(Role::summary_distance_table, distances->buckets, spec.query_heads());
    }
    if (spec.embedding.width != 0)
      matrix(Role::embedding_projection, spec.width, spec.table_width());
    if (spec.embedding.has_norm) norm(Role::embedding_norm);
  }

  void list_layer(const LayerSpec& layer_spec) {
    const auto& [attention, feed_forward, wiring] = layer_spec;
    if (wiring != Wiring::norm_after) norm(Role::attention_norm);
    if (has_summaries()) norm(Role::summary_norm);
    list_projections(attention);
    if (wiring == Wiring::parallel) norm(Role::feed_forward_norm);
    matrix(Role::attention_output, spec.width, attention.query_width(),
           attention.biases != Biases::none);
    if (wiring == Wiring::norm_after) norm(Role::attention_norm);

    if (spec.encoder && stack == Stack::decoder) {
      norm(Role::cross_norm);
      matrix(Role::cross_query, attention.query_width(), spec.width);
      matrix(Role::cross_output, spec.width, attention.query_width());
    }

    if (wiring == Wiring::norm_before || wiring == Wiring::norm_in_stream)
      norm(Role::feed_forward_norm);
    if (feed_forward.gated)
      matrix(Role::gate, feed_forward.width, spec.width, feed_forward.has_bias);
    matrix(Role::up, feed_forward.width, spec.width, feed_forward.has_bias);
    matrix(Role::down, spec.width, feed_forward.width, feed_forward.has_bias);
    if (wiring == Wiring::norm_after) norm(Role::feed_forward_norm);
  }

  void list_projections(const AttentionSpec& attention) {
    const bool has_bias = attention.biases == Biases::all;
    if (attention.projections == Projections::separate) {
      matrix(Role::query, attention.query_width(), spec.width, has_bias);
      matrix(Role::key, attention.kv_width(), spec.width, has_bias);
      matrix(Role::value, attention.kv_width(), spec.width, has_bias);
    } else {
      matrix(Role::query_key_value, attention.projected_width(), spec.width, has_bias);
    }
  }

  void list_cross_keys() {
    stack = Stack::decoder;
    for (const LayerSpec& layer_spec : spec.decoder.layers) {
      matrix(Role::cross_key, layer_spec.attention.kv_width(), spec.width);
      matrix(Role::cross_value, layer_spec.attention.kv_width(), spec.width);
      ++layer;
    }
  }

  void list_head() {
    if (spec.embedding.width != 0) matrix(Role::head_projection, spec.table_width(), spec.width);
    matrix(Role::head, spec.vocabulary, spec.table_width(), spec.head.has_bias);
  }

  bool has_summaries() const { return spec.stack(stack).summary_tokens != 0; }

  void table(Role role, int64_t rows, int64_t columns) {
    weights.push_back({{role, layer, stack}, WeightKind::table, rows, columns, false, sweep});
  }

  void norm(Role role) {
    if (!spec.norm.has_weights) return;
    const bool has_bias = spec.norm.kind == NormKind::layer;
    weights.push_back({{role, layer, stack}, WeightKind::vector, 1, spec.width, has_bias, sweep});
  }

  void matrix(Role role, int64_t outputs, int64_t inputs, bool has_bias = false) {
    weights.push_back({{role, layer, stack}, WeightKind::matrix, outputs, inputs, has_bias, sweep});
  }
};

}  // namespace

std::vector<WeightShape> weights_of(const ModelSpec& spec) {
  std::vector<WeightShape> weights;
  if (spec.encoder) Lister{spec, weights, Stack::encoder}.list_stack();
  Lister{spec, weights, Stack::decoder}.list_stack();
  return weights;
}

SweepElements elements_of(const ModelSpec& spec, Stack sweep) {
  SweepElements elements;
  bool is_past_attention = false;
  for (const WeightShape& shape : weights_of(spec)) {
    if (shape.sweep != sweep || shape.kind != WeightKind::matrix) continue;
    is_past_attention |= sweep == Stack::decoder && shape.key.role >= Role::gate &&
                         shape.key.layer + 1 == std::ssize(spec.decoder.layers);
    (is_past_attention ? elements.for_logit_rows : elements.for_all_rows) +=
        static_cast<double>(shape.rows * shape.columns);
  }
  return elements;
}

}  // namespace spillway
