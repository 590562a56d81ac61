#include "engine/speculation/lookup.h"

#include <algorithm>

namespace spillway {

Lookup::Match Lookup::find(std::span<const int32_t> text, int64_t most_tokens) {
  Match match;
  int64_t from = 0;
  const int64_t size = std::ssize(text);
  for (int64_t end = size - 1; end > 0 && match.length < kLongestMatch; --end) {
    int length = 0;
    while (length < std::min<int64_t>(end, kLongestMatch) &&
           text[end - 1 - length] == text[size - 1 - length]) {
      ++length;
    }
    if (length <= match.length) continue;
    match.length = length;
    from = end;
  }
  // Past the end of the text, the repetition would repeat itself.
  for (int64_t place = 0; match.length > 0 && place < most_tokens; ++place)
    match.next.push_back(text[from + place % (size - from)]);
  return match;
}

void Lookup::guess(const Match& match, GuessTree& tree) const {
  int node = 0;
  double chance = 1;
  for (int64_t right = 0; right < std::ssize(match.next); ++right) {
    chance *= records_[record_for(match, right)].chance;
    node = tree.add(node, match.next[right], chance);
  }
}

void Lookup::learn(const Match& match, std::span<const int32_t> actual) {
  constexpr double kMostTrials = 256;  // Older ones fade.
  for (int64_t right = 0; right < std::min(std::ssize(match.next), std::ssize(actual)); ++right) {
    const bool is_right = match.next[right] == actual[right];
    Record& record = records_[record_for(match, right)];
    record.trials = std::min(record.trials + 1, kMostTrials);
    record.chance += ((is_right ? 1 : 0) - record.chance) / record.trials;
    if (!is_right) break;
  }
}

}  // namespace spillway
