#include "engine/batching/layout.h"

#include <algorithm>
#include <numeric>

namespace spillway {
namespace {

int32_t list_blocks(Batch& batch, std::span<const int32_t> blocks) {
  batch.block_table.insert(batch.block_table.end(), blocks.begin(), blocks.end());
  return static_cast<int32_t>(batch.block_table.size() - blocks.size());
}

// Adds the positions from `first` up to `end`.
template <typename TokenAt>
void add_chunk(Batch& batch, TokenBatch& stack, std::span<const int32_t> blocks, int64_t first,
               int64_t end, TokenAt token_at) {
  stack.chunks.push_back({static_cast<int32_t>(stack.tokens.size()),
                          static_cast<int32_t>(end - first), static_cast<int32_t>(end),
                          list_blocks(batch, blocks.first(ceil_div(end, kBlockTokens)))});
  for (auto position = static_cast<int32_t>(first); position < end; ++position) {
    stack.tokens.push_back(token_at(position));
    stack.positions.push_back(position);
    stack.slots.push_back(blocks[position / kBlockTokens] * kBlockTokens + position % kBlockTokens);
  }
}

// The works in the order of TokenBatch::chunks.
template <typename Size>
std::vector<size_t> in_chunk_order(std::span<const Work> work, Size size_of) {
  std::vector<size_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    if (size_of(work[index]) == 1) return 0;
    return work[index].first > 0 ? 1 : 2;
  });
  return order;
}

// Returns where each work's source is in the block table.
std::vector<int32_t> add_sources(Batch& batch, std::span<const Work> work) {
  std::vector<int32_t> first_blocks(work.size());
  for (const size_t index :
       in_chunk_order(work, [](const Work& it) { return it.group->prompt.source.size(); })) {
    const Group& group = *work[index].group;
    const std::vector<int32_t>& source = group.prompt.source;
    if (source.empty()) break;
    if (work[index].first == 0 && work[index].branch == &group.branches.front()) {
      add_chunk(batch, batch.encoder, group.source_blocks, 0, std::ssize(source),
                [&](int position) { return source[position]; });
      first_blocks[index] = batch.encoder.chunks.back().first_block;
    } else {
      first_blocks[index] = list_blocks(batch, group.source_blocks);
    }
  }
  return first_blocks;
}

}  // namespace

Batch lay_out(std::span<const Work> work) {
  Batch batch;
  const std::vector<int32_t> source_blocks = add_sources(batch, work);
  std::vector<int32_t> chunk_of(work.size());
  for (const size_t index :
       in_chunk_order(work, [](const Work& it) { return it.end - it.first; })) {
    const Work& it = work[index];
    const Prompt& prompt = it.group->prompt;
    chunk_of[index] = static_cast<int32_t>(batch.decoder.chunks.size());
    add_chunk(batch, batch.decoder, it.branch->blocks, it.first, it.end,
              [&](int position) { return it.group->token_at(*it.branch, position); });
    batch.prompt_tokens.push_back(static_cast<int32_t>(prompt.tokens.size()));
    if (prompt.source.empty()) continue;
    Chunk& cross = batch.cross_chunks.emplace_back(batch.decoder.chunks.back());
    cross.context_tokens = static_cast<int32_t>(prompt.source.size());
    cross.first_block = source_blocks[index];
  }

  const auto add_logit_row = [&](size_t index, int64_t position) {
    const int64_t row =
        batch.decoder.chunks[chunk_of[index]].first_token + position - work[index].first;
    batch.logit_rows.push_back(static_cast<int32_t>(row));
  };
  for (size_t index = 0; index < work.size(); ++index) {
    const Group& group = *work[index].group;
    if (work[index].end < group.length()) continue;
    const Group::Branch& branch = *work[index].branch;
    if (&branch == &group.branches.front()) batch.turns.push_back({group.id});
    if (!branch.guesses.empty()) batch.turns.back().paths.push_back(branch.guesses);
    for (int64_t position = group.length() - 1; position < work[index].end; ++position) {
      ++batch.turns.back().replies;
      batch.turn_chunks.push_back(chunk_of[index]);
      add_logit_row(index, position);
    }
  }
  for (size_t index = 0; index < work.size(); ++index) {
    const Work& it = work[index];
    for (int64_t position = it.first_scored; position < it.end_scored; ++position) {
      batch.scored.push_back({it.group->id, it.group->prompt.tokens[position]});
      add_logit_row(index, position - 1);
    }
  }
  return batch;
}

}  // namespace spillway
