#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/batching/block_pool.h"
#include "engine/batching/prompt.h"

namespace spillway {

// A branch of the next step: one of the present branches, the first so many of its guesses, and one
// more token.
struct Fork {
  int parent = 0;
  int32_t token = 0;
  int right_guesses = 0;
};

// One request's sequences, and the KV blocks that they hold. All have the same length. They share
// the blocks of what they have in common, and a block is copied before a sharer writes to it.
struct Group {
  struct Branch {
    Tokens tokens;  // After the prompt.
    std::vector<int32_t> blocks;
    int64_t cached_tokens = 0;  // From the start of the prompt.
    Tokens guesses;             // What may follow; for one pass.
    // The first so many blocks make up this prefix.
    int64_t indexed_blocks = 0;
    Prefix prefix = 0;
  };

  int64_t id = 0;
  Prompt prompt;
  Growth growth;
  std::vector<Branch> branches;
  // The prompt's tokens from this one on have yet to be scored.
  int64_t next_scored = INT64_MAX;

  std::vector<int32_t> source_blocks;
  int64_t likely_shared_tokens = 0;  // With the group that came before it.
  int64_t adopted_blocks = 0;
  bool has_started = false;

  int64_t new_tokens() const { return std::ssize(branches.front().tokens); }
  int64_t length() const { return std::ssize(prompt.tokens) + new_tokens(); }
  int32_t token_at(const Branch& branch, int64_t position) const;

  // Its branches may hold more than the first does.
  int64_t least_blocks_held() const {
    return std::ssize(source_blocks) + std::ssize(branches.front().blocks);
  }

  // Gives the first branch up to `most` blocks that were computed before.
  void adopt_prefix(int64_t most, BlockPool& pool);
  // Takes blocks for the rest of the tokens that it has. The first branch is to compute what they
  // share.
  void occupy(BlockPool& pool);
  // Offers others the whole blocks that the first branch has computed, or will in this pass.
  void index_blocks(BlockPool& pool);
  void vacate(BlockPool& pool);

  void fork(std::span<const Fork> forks, BlockPool& pool);
  // The blocks that `grow` would take.
  int64_t blocks_to_grow() const;
  // Gives each branch a slot of its own for its last token.
  void grow(BlockPool& pool, std::vector<BlockCopy>& copies);

  // For a group that has grown, and never has more than one branch otherwise. The first guesses go
  // to that branch, and further ones to copies of it. Returns false if there are too few blocks.
  bool guess(const Tokens& guesses, BlockPool& pool, std::vector<BlockCopy>& copies);
};

}  // namespace spillway
