#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/ops.h"
#include "kernels/random.h"

namespace spillway {

using Tokens = std::vector<int32_t>;

// Names a run of whole blocks of tokens from position 0. The index hands out positive names, each
// once. The others are for empty runs: callers keep apart what must not be shared by starting from
// different ones.
using Prefix = int64_t;

// Hashes of runs of tokens can be chained through `before`.
inline uint64_t hash_tokens(uint64_t before, std::span<const int32_t> tokens) {
  for (const int32_t token : tokens) before = random_bits(before, token);
  return before;
}

// What a request starts from.
struct Prompt {
  Tokens tokens;               // The decoder's; not empty.
  Tokens source;               // The encoder's, if the model has one.
  std::optional<Prefix> root;  // From ModelSpec::prefix_root. With none, nothing is shared.

  // As users count it.
  int64_t length() const { return std::ssize(source.empty() ? tokens : source); }
  int64_t source_blocks() const { return ceil_div(std::ssize(source), kBlockTokens); }

  // For each block that other requests might compute for it, a hash of the tokens up to its end.
  std::vector<uint32_t> prefix_hashes() const {
    std::vector<uint32_t> hashes;
    uint64_t hash = root.value_or(0);
    for (size_t end = kBlockTokens; root && end < tokens.size(); end += kBlockTokens) {
      hash = hash_tokens(hash, std::span(tokens).first(end).last(kBlockTokens));
      hashes.push_back(static_cast<uint32_t>(hash));
    }
    return hashes;
  }
};

// How far a request can grow.
struct Growth {
  int branches = 1;        // The most sequences that it has at once.
  int64_t fed_tokens = 0;  // The most new tokens of a branch that go through the model.
  bool may_stop_early = false;

  // The KV blocks that are enough until each branch has fed `fed` new tokens. The branches share
  // the prompt's whole blocks.
  int64_t kv_blocks(int64_t prompt_tokens, int64_t fed) const {
    const int64_t shared = (prompt_tokens - 1) / kBlockTokens;
    return shared + branches * (ceil_div(prompt_tokens + fed, kBlockTokens) - shared);
  }
  int64_t kv_blocks(const Prompt& prompt, int64_t fed) const {
    return prompt.source_blocks() + kv_blocks(std::ssize(prompt.tokens), fed);
  }
};

}  // namespace spillway
