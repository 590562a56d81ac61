#include "engine/planning/workload.h"

#include <algorithm>
#include <utility>

namespace spillway {

void Workload::add(const Request& request) {
  const Prompt& prompt = request.prompt;
  const Growth growth = request.growth();
  const RowShape shape{std::ssize(prompt.tokens), count_shared_tokens(request),
                       std::ssize(prompt.source), growth.branches,
                       growth.fed_tokens + 1,     growth.may_stop_early};
  const int64_t blocks = growth.kv_blocks(prompt, growth.fed_tokens);
  ++requests;
  sequences += growth.branches;
  prompt_tokens += prompt.length();
  shared_tokens += shape.shared_tokens;
  kv_blocks += shape.kv_blocks(growth.fed_tokens);
  short_kv_blocks += shape.kv_blocks(growth.may_stop_early ? kShortNewTokens : growth.fed_tokens);
  may_stop_early |= growth.may_stop_early && growth.fed_tokens >= kShortNewTokens;
  may_speculate |=
      request.strategy == Strategy::samples && growth.branches == 1 && growth.fed_tokens > 1;

  constexpr uint64_t kSampleRows = 2048;
  if (sample.size() < kSampleRows) {
    sample.push_back(shape);
  } else if (const uint64_t place = random_bits(0, requests) % requests; place < kSampleRows) {
    sample[place] = shape;
  }

  const auto raise = [](auto& most, auto value) { most = std::max(most, value); };
  if (RowShape& most = longest[shape.may_stop_early ? 1 : 0]; shape.steps > most.steps)
    most = shape;
  raise(longest_shared_tokens, shape.shared_tokens);
  raise(largest_kv_blocks, blocks);
  raise(longest_source, std::ssize(prompt.source));
  const Extras own = request.extras();
  raise(extras.branches, own.branches);
  raise(extras.candidates, own.candidates);
  raise(extras.top_logprobs, own.top_logprobs);
  raise(extras.edits_logits, own.edits_logits);
  raise(extras.scores_prompts, own.scores_prompts);
  raise(extras.compares_states, own.compares_states);

  // A result is built as JSON values, which are far larger than their text.
  constexpr int64_t kNumberBytes = 128;
  constexpr int64_t kListedTokenBytes = 1280;
  const int64_t listed = request.top_logprobs + (request.display.logprobs ? 1 : 0);
  raise(result_bytes,
        request.answers * request.max_new_tokens * (kNumberBytes + listed * kListedTokenBytes) +
            (request.prompt_logprobs ? prompt.length() * kNumberBytes : 0));

  const Constraints& constraints = request.constraints;
  int64_t tokens = std::ssize(constraints.logit_bias) + std::ssize(request.end_tokens);
  for (const auto* words : {&constraints.bad_words, &constraints.choices}) {
    for (const Tokens& word : *words) tokens += std::ssize(word) + 1;
  }
  raise(constraint_tokens, tokens);
}

// Remembers the prefixes of about the last million tokens.
int64_t Workload::count_shared_tokens(const Request& request) {
  constexpr size_t kPlaces = 1 << 16;
  recent_prefixes_.resize(kPlaces);
  int64_t blocks = 0;
  int64_t shared_blocks = 0;
  for (const uint32_t hash : request.prompt.prefix_hashes()) {
    ++blocks;
    if (std::exchange(recent_prefixes_[hash % kPlaces], hash) == hash) shared_blocks = blocks;
  }
  return request.prompt_logprobs ? 0 : shared_blocks * kBlockTokens;
}

}  // namespace spillway
