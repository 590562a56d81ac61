#pragma once

#include <array>
#include <span>

#include "engine/speculation/guess_tree.h"

namespace spillway {

// Guesses that a row will go on as it did where its last few tokens stood before. It learns how
// often that is right, for each length of the match, and so falls silent where it is not.
class Lookup {
 public:
  struct Match {
    int length = 0;  // Of what the two places have in common, up to kLongestMatch.
    Tokens next;
  };

  // `text` ends with the row's last token. The longest match counts, and of those the latest.
  static Match find(std::span<const int32_t> text, int64_t most_tokens);

  void guess(const Match& match, GuessTree& tree) const;
  // `actual` is what did follow. A match teaches even if it was not thought worth a guess.
  void learn(const Match& match, std::span<const int32_t> actual);

 private:
  static constexpr int kLongestMatch = 8;
  static constexpr double kFirstTrials = 4;

  struct Record {
    double chance = 0;
    double trials = kFirstTrials;
  };
  static int record_for(const Match& match, int64_t right) {
    return static_cast<int>(std::min<int64_t>(match.length + right, kLongestMatch)) - 1;
  }

  std::array<Record, kLongestMatch> records_{
      {{0.2}, {0.4}, {0.5}, {0.6}, {0.7}, {0.8}, {0.8}, {0.9}}};
};

}  // namespace spillway
