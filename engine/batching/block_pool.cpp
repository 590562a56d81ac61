#include "engine/batching/block_pool.h"

#include <ranges>

namespace spillway {

BlockPool::BlockPool(int64_t blocks) : holders_(blocks), index_(blocks) {
  for (int32_t block = 0; block < blocks; ++block)
    place_if_free_.push_back(free_.insert(free_.end(), block));
}

int32_t BlockPool::take() {
  const int32_t block = free_.front();
  index_.forget(block);
  share({&block, 1});
  return block;
}

void BlockPool::share(std::span<const int32_t> blocks) {
  for (const int32_t block : blocks) {
    if (holders_[block]++ == 0) free_.erase(place_if_free_[block]);
  }
}

void BlockPool::release(std::span<const int32_t> blocks) {
  for (const int32_t block : std::views::reverse(blocks)) {
    if (--holders_[block] > 0) continue;
    place_if_free_[block] = free_.insert(index_.lists(block) ? free_.end() : free_.begin(), block);
  }
}

std::vector<BlockCopy> BlockPool::shrink(int64_t count) {
  free_.remove_if([&](int32_t block) { return block >= count; });
  std::vector<BlockCopy> moves;
  for (auto block = static_cast<int32_t>(count); block < blocks(); ++block) {
    index_.forget(block);
    if (holders_[block] == 0) continue;
    moves.push_back({block, take()});
    holders_[moves.back().to] = holders_[block];
  }
  holders_.resize(count);
  return moves;
}

}  // namespace spillway
