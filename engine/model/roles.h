#pragma once

#include <compare>
#include <vector>

#include "engine/model/spec.h"

namespace spillway {

// What a weight is for, whatever a checkpoint calls it.
enum class Role {
  token_embedding,
  position_embedding,
  distance_table,
  summary_distance_table,
  embedding_projection,
  embedding_norm,

  attention_norm,
  summary_norm,
  query,
  key,
  value,
  query_key_value,
  attention_output,

  cross_norm,
  cross_query,
  cross_key,
  cross_value,
  cross_output,

  feed_forward_norm,
  gate,
  up,
  down,

  final_norm,
  head_projection,
  head,
};

struct WeightKey {
  Role role = Role::token_embedding;
  int layer = 0;
  Stack stack = Stack::decoder;

  auto operator<=>(const WeightKey&) const = default;
};

enum class WeightKind { table, matrix, vector };

struct WeightShape {
  WeightKey key;
  WeightKind kind = WeightKind::matrix;
  int64_t rows = 0;  // A matrix's outputs.
  int64_t columns = 0;
  bool has_bias = false;
  // Whose tokens it works on. The decoder's cross keys and values are made from the encoder's.
  Stack sweep = Stack::decoder;
};

// Every weight that a model has, in the order in which the forward pass uses them.
std::vector<WeightShape> weights_of(const ModelSpec& spec);

// The elements of a sweep's matrices, by the rows that they are applied to.
struct SweepElements {
  double for_all_rows = 0;
  double for_logit_rows = 0;  // The last feed-forward's and the head's.

  double all() const { return for_all_rows + for_logit_rows; }
  double operations(double rows, double logit_rows) const {
    return 2 * (for_all_rows * rows + for_logit_rows * logit_rows);
  }
};
SweepElements elements_of(const ModelSpec& spec, Stack sweep);

}  // namespace spillway
