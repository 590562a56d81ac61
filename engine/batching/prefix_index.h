#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/batching/prompt.h"

namespace spillway {

// Finds computed blocks by all the tokens up to their end. Tokens are compared, not only hashed.
class PrefixIndex {
 public:
  struct Key {
    Prefix before = 0;
    std::array<int32_t, kBlockTokens> tokens{};

    bool operator==(const Key&) const = default;
  };
  struct Entry {
    Prefix through = 0;
    int32_t block = 0;
  };

  explicit PrefixIndex(int64_t blocks) : key_of_(blocks) {}

  bool lists(int32_t block) const { return key_of_[block] != nullptr; }

  std::optional<Entry> find(const Key& key) const {
    const auto found = entries_.find(key);
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

  // Lists the block, unless another holds the same.
  Prefix add(const Key& key, int32_t block) {
    if (const auto entry = find(key)) return entry->through;
    forget(block);
    key_of_[block] = &entries_.emplace(key, Entry{++last_prefix_, block}).first->first;
    return last_prefix_;
  }

  void forget(int32_t block) {
    if (lists(block)) entries_.erase(entries_.find(*key_of_[block]));
    key_of_[block] = nullptr;
  }

 private:
  struct Hash {
    size_t operator()(const Key& key) const { return hash_tokens(key.before, key.tokens); }
  };

  std::unordered_map<Key, Entry, Hash> entries_;
  std::vector<const Key*> key_of_;
  Prefix last_prefix_ = 0;
};

}  // namespace spillway
