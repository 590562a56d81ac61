#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "engine/batching/prefix_index.h"

namespace spillway {

// The numbers of the KV blocks, each with a count of its holders. A block that is in the index
// keeps its content while it is free, and those that have been free the longest are taken first.
class BlockPool {
 public:
  explicit BlockPool(int64_t blocks);

  int64_t blocks() const { return std::ssize(holders_); }
  int64_t free_blocks() const { return std::ssize(free_); }
  bool is_shared(int32_t block) const { return holders_[block] > 1; }
  // Only blocks that are held may be added.
  PrefixIndex& index() { return index_; }

  // There must be a free one.
  int32_t take();
  // Each is held, or in the index.
  void share(std::span<const int32_t> blocks);
  // The last are taken again first, since a prefix is of use only from its start.
  void release(std::span<const int32_t> blocks);

  // Does away with all but the first `count`, which must be enough for those that are held. Returns
  // where these are to move, in the order of their old numbers.
  std::vector<BlockCopy> shrink(int64_t count);

 private:
  std::vector<int32_t> holders_;
  std::list<int32_t> free_;
  std::vector<std::list<int32_t>::iterator> place_if_free_;
  PrefixIndex index_;
};

}  // namespace spillway
