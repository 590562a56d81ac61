// Beam search. A live beam's score is the sum of its edited log-probabilities, and a finished one's
// is that sum over its length to the power of length_penalty.

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/decoding/search.h"
#include "kernels/random.h"

namespace spillway {
namespace {

struct Continuation {
  int beam;
  const Choice* choice;
  float score;
  float rank;  // The score, with noise if the beams are sampled.
};

// Of a beam's candidates, those that top_p and min_p keep.
std::span<const Choice> kept_for_sampling(const Request& request,
                                          std::span<const Choice> candidates) {
  const SamplingRule& rule = request.sampling;
  const auto weight = [&](const Choice& it) {
    return std::exp((it.logit - candidates.front().logit) / rule.temperature);
  };
  double total = 0;
  for (const Choice& candidate : candidates) total += weight(candidate);
  const auto least = static_cast<size_t>(request.beam_candidates() / request.width);
  size_t kept = 0;
  for (double mass = 0; kept < candidates.size(); mass += weight(candidates[kept++])) {
    const bool cut =
        (rule.top_p < 1 && mass >= rule.top_p * total) || weight(candidates[kept]) < rule.min_p;
    if (cut && kept >= least) break;
  }
  return candidates.first(kept);
}

// The best continuations of all the beams, in order. With Gumbel noise that order is a draw without
// replacement.
std::vector<Continuation> best_continuations(const Request& request, const Search& search,
                                             std::span<const Reply> replies) {
  const float temperature = request.sampling.temperature;
  std::vector<Continuation> all;
  for (int beam = 0; beam < std::ssize(replies); ++beam) {
    const Answer& answer = search.live[beam];
    std::span<const Choice> candidates = replies[beam].candidates;
    candidates = {candidates.begin(), std::ranges::find(candidates, kNoToken, &Choice::token)};
    if (temperature > 0) candidates = kept_for_sampling(request, candidates);
    const uint64_t key =
        random_bits(random_key(request, answer.sample, std::ssize(answer.tokens)), beam);
    for (const Choice& choice : candidates) {
      const float score =
          answer.score + (temperature > 0 ? choice.logit / temperature : choice.logit);
      all.push_back(
          {beam, &choice, score, score + (temperature > 0 ? gumbel_noise(key, choice.token) : 0)});
    }
  }
  std::ranges::stable_sort(all, std::greater(), &Continuation::rank);
  all.resize(std::min<size_t>(all.size(), request.beam_candidates()));
  return all;
}

float final_score(const Request& request, float sum, int64_t length) {
  return sum / static_cast<float>(std::pow(static_cast<double>(length), request.length_penalty));
}

bool may_improve(const Request& request, const Search& search) {
  if (search.live.empty()) return false;
  if (std::ssize(search.finished) < request.width) return true;
  if (request.early_stopping == EarlyStopping::when_enough) return false;
  const Answer& best = search.live.front();
  const bool gains_by_length =
      request.early_stopping == EarlyStopping::never && request.length_penalty > 0;
  const int64_t length = gains_by_length ? request.max_new_tokens : std::ssize(best.tokens);
  return final_score(request, best.score, length) > search.finished.back().score;
}

}  // namespace

std::vector<Fork> advance_beams(const Request& request, Search& search,
                                std::span<const Reply> replies) {
  const auto width = static_cast<size_t>(request.width);
  std::vector<std::pair<Answer, int>> open;  // With its parent.
  size_t place = 0;
  for (const Continuation& next : best_continuations(request, search, replies)) {
    if (open.size() == width && request.sampling.temperature == 0) break;
    Answer answer = search.live[next.beam];
    extend(answer, *next.choice, replies[next.beam]);
    answer.score = next.score;
    if (!concludes(request, answer)) {
      open.emplace_back(std::move(answer), next.beam);
    } else if (place < width) {
      answer.score = final_score(request, answer.score, std::ssize(answer.tokens));
      search.finished.push_back(std::move(answer));
    }
    ++place;
  }
  std::ranges::stable_sort(search.finished, std::greater(), &Answer::score);
  search.finished.resize(std::min(search.finished.size(), width));

  std::ranges::stable_sort(open, std::greater(),
                           [](const auto& entry) { return entry.first.score; });
  open.resize(std::min(open.size(), width));
  std::vector<Fork> forks;
  search.live.clear();
  for (auto& [answer, parent] : open) {
    forks.push_back({parent, answer.tokens.back()});
    search.live.push_back(std::move(answer));
  }
  if (may_improve(request, search)) return forks;
  search.live.clear();
  search.finished.resize(std::min<size_t>(search.finished.size(), request.answers));
  return {};
}

}  // namespace spillway
