#include "engine/batching/group.h"

#include <algorithm>
#include <utility>

namespace spillway {

namespace {

PrefixIndex::Key next_key(const Group& group, const Group::Branch& branch) {
  PrefixIndex::Key key{branch.indexed_blocks == 0 ? group.prompt.root.value_or(0) : branch.prefix};
  for (int place = 0; place < kBlockTokens; ++place)
    key.tokens[place] = group.token_at(branch, branch.indexed_blocks * kBlockTokens + place);
  return key;
}

void keep_blocks(Group::Branch& branch, int64_t count, BlockPool& pool) {
  if (std::ssize(branch.blocks) <= count) return;
  pool.release(std::span(branch.blocks).subspan(count));
  branch.blocks.resize(count);
}

}  // namespace

int32_t Group::token_at(const Branch& branch, int64_t position) const {
  if (position >= length()) return branch.guesses[position - length()];
  const int64_t past_prompt = position - std::ssize(prompt.tokens);
  return past_prompt < 0 ? prompt.tokens[position] : branch.tokens[past_prompt];
}

void Group::adopt_prefix(int64_t most, BlockPool& pool) {
  // The tokens whose logits are wanted must be computed again.
  const int64_t known = (next_scored < std::ssize(prompt.tokens) ? next_scored : length()) - 1;
  Branch& first = branches.front();
  for (; prompt.root && first.indexed_blocks < std::min(most, known / kBlockTokens);
       ++first.indexed_blocks) {
    const auto entry = pool.index().find(next_key(*this, first));
    if (!entry) break;
    first.blocks.push_back(entry->block);
    first.prefix = entry->through;
  }
  pool.share(first.blocks);
  adopted_blocks = first.indexed_blocks;
}

void Group::occupy(BlockPool& pool) {
  const auto fill = [&](std::vector<int32_t>& blocks, int64_t count) {
    while (std::ssize(blocks) < count) blocks.push_back(pool.take());
  };
  fill(source_blocks, prompt.source_blocks());
  const Branch& first = branches.front();
  for (Branch& branch : branches) {
    if (&branch != &first) {
      const int64_t common =
          std::ranges::mismatch(first.tokens, branch.tokens).in1 - first.tokens.begin();
      const int64_t shared =
          std::min(std::ssize(prompt.tokens) + common, length() - 1) / kBlockTokens;
      branch.blocks.assign(first.blocks.begin(), first.blocks.begin() + shared);
      pool.share(branch.blocks);
    }
    branch.cached_tokens = std::ssize(branch.blocks) * kBlockTokens;
    fill(branch.blocks, ceil_div(length(), kBlockTokens));
  }
}

void Group::index_blocks(BlockPool& pool) {
  Branch& first = branches.front();
  for (; prompt.root && first.indexed_blocks < first.cached_tokens / kBlockTokens;
       ++first.indexed_blocks)
    first.prefix = pool.index().add(next_key(*this, first), first.blocks[first.indexed_blocks]);
}

void Group::vacate(BlockPool& pool) {
  pool.release(std::exchange(source_blocks, {}));
  for (Branch& branch : branches) {
    keep_blocks(branch, 0, pool);
    branch.indexed_blocks = 0;
  }
}

void Group::fork(std::span<const Fork> forks, BlockPool& pool) {
  std::vector<int> children(branches.size());
  for (const Fork& fork : forks) ++children[fork.parent];
  for (size_t index = 0; index < branches.size(); ++index) {
    if (children[index] == 0) pool.release(branches[index].blocks);
  }

  std::vector<Branch> next;
  for (const Fork& fork : forks) {
    Branch& parent = branches[fork.parent];
    if (--children[fork.parent] == 0) {
      next.push_back(std::move(parent));
    } else {
      pool.share(next.emplace_back(parent).blocks);
    }
    Branch& child = next.back();
    const Tokens guesses = std::exchange(child.guesses, {});
    child.tokens.insert(child.tokens.end(), guesses.begin(), guesses.begin() + fork.right_guesses);
    child.tokens.push_back(fork.token);
    child.cached_tokens += fork.right_guesses;
    keep_blocks(child, ceil_div(child.cached_tokens, kBlockTokens), pool);
  }
  branches = std::move(next);
}

int64_t Group::blocks_to_grow() const {
  if (std::ssize(branches.front().blocks) * kBlockTokens < length()) return std::ssize(branches);
  if (branches.size() == 1) return 0;
  // Of those that share their last block, one keeps it.
  std::vector<int32_t> last_blocks;
  last_blocks.reserve(branches.size());
  for (const Branch& branch : branches) last_blocks.push_back(branch.blocks.back());
  std::ranges::sort(last_blocks);
  return std::ssize(std::ranges::unique(last_blocks));
}

void Group::grow(BlockPool& pool, std::vector<BlockCopy>& copies) {
  for (Branch& branch : branches) {
    if (std::ssize(branch.blocks) * kBlockTokens < length()) {
      branch.blocks.push_back(pool.take());
    } else if (const int32_t shared = branch.blocks.back(); pool.is_shared(shared)) {
      branch.blocks.back() = pool.take();
      copies.push_back({shared, branch.blocks.back()});
      pool.release({&shared, 1});
    }
  }
}

bool Group::guess(const Tokens& guesses, BlockPool& pool, std::vector<BlockCopy>& copies) {
  const bool is_first = branches.front().guesses.empty();
  const int64_t whole = (length() - 1) / kBlockTokens;
  const int64_t needed = ceil_div(length() + std::ssize(guesses), kBlockTokens);
  if (needed - whole - (is_first ? 1 : 0) > pool.free_blocks()) return false;
  if (!is_first) {
    Branch& copy = branches.emplace_back(Branch(branches.front()));
    const int32_t last = copy.blocks[whole];
    copy.blocks.resize(whole);
    pool.share(copy.blocks);
    copy.blocks.push_back(pool.take());
    if (length() - 1 > whole * kBlockTokens) copies.push_back({last, copy.blocks.back()});
  }
  Branch& branch = branches.back();
  branch.guesses = guesses;
  while (std::ssize(branch.blocks) < needed) branch.blocks.push_back(pool.take());
  return true;
}

}  // namespace spillway
