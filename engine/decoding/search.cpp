#include "engine/decoding/search.h"

#include <algorithm>

#include "kernels/random.h"

namespace spillway {
namespace {

// Whether `tokens` is one of the sorted choices, and no other goes on from it.
bool is_last_choice(const std::vector<Tokens>& choices, const Tokens& tokens) {
  const auto next = std::ranges::upper_bound(choices, tokens);
  const bool is_choice = next != choices.begin() && *std::prev(next) == tokens;
  return is_choice &&
         (next == choices.end() || std::ranges::mismatch(tokens, *next).in1 != tokens.end());
}

}  // namespace

uint64_t random_key(const Request& request, int sample, int64_t position) {
  return random_bits(random_bits(request.sampling.random_key, sample), position);
}

void extend(Answer& answer, const Choice& choice, const Reply& reply) {
  answer.tokens.push_back(choice.token);
  answer.logprobs.push_back(choice.logprob);
  for (const Choice& top : reply.top_logprobs)
    answer.top_logprobs.push_back({top.token, top.logprob});
}

bool concludes(const Request& request, Answer& answer) {
  if (is_last_choice(request.constraints.choices, answer.tokens)) {
    answer.reason = FinishReason::choice;
  } else if (std::ranges::count(request.end_tokens, answer.tokens.back()) > 0) {
    answer.reason = FinishReason::end_token;
  } else if (request.reaches_stop && request.reaches_stop(answer.tokens)) {
    answer.reason = FinishReason::stop_string;
  }
  return answer.reason != FinishReason::length ||
         std::ssize(answer.tokens) >= request.max_new_tokens;
}

std::vector<Fork> advance_samples(const Request& request, Search& search,
                                  std::span<const Reply> replies) {
  std::vector<Fork> forks;
  std::vector<Answer> live;
  for (int branch = 0; branch < std::ssize(replies); ++branch) {
    Answer& answer = search.live[branch];
    extend(answer, replies[branch].choice, replies[branch]);
    const bool done = concludes(request, answer);
    if (!done) forks.push_back({branch, answer.tokens.back()});
    (done ? search.finished : live).push_back(std::move(answer));
  }
  search.live = std::move(live);
  if (forks.empty()) std::ranges::sort(search.finished, {}, &Answer::sample);
  return forks;
}

// The live branches are the candidates for the last token, each with its probability as its score.
// The winner is likely, and unlike all that came before it.
std::vector<Fork> advance_contrast(const Request& request, Search& search,
                                   std::span<const Reply> replies) {
  const auto merit = [&](int branch) {
    return (1 - request.penalty_alpha) * search.live[branch].score -
           request.penalty_alpha * replies[branch].resemblance;
  };
  int winner = 0;
  for (int branch = 1; branch < std::ssize(replies); ++branch) {
    if (merit(branch) > merit(winner)) winner = branch;
  }
  Answer answer = std::move(search.live[winner]);
  search.live.clear();
  if (!answer.tokens.empty() && concludes(request, answer)) {
    search.finished.push_back(std::move(answer));
    return {};
  }

  std::vector<Fork> forks;
  for (const Choice& candidate : replies[winner].candidates) {
    if (candidate.token == kNoToken) break;
    extend(search.live.emplace_back(answer), candidate, replies[winner]);
    search.live.back().score = candidate.probability;
    forks.push_back({winner, candidate.token});
  }
  return forks;
}

}  // namespace spillway
