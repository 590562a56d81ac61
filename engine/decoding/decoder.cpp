#include "engine/decoding/decoder.h"

#include <algorithm>
#include <cmath>

#include "engine/decoding/saved_search.h"

namespace spillway {

Decoder::Decoder(int64_t id, Request request, const Json& saved, int64_t vocabulary)
    : id_(id), request_(std::move(request)) {
  if (!saved.is_null()) {
    search_ = load_search(saved, request_, vocabulary);
    return;
  }
  const int branches = request_.strategy == Strategy::samples ? request_.answers : 1;
  for (int sample = 0; sample < branches; ++sample) search_.live.push_back({.sample = sample});
}

Group Decoder::group() const {
  Group group{id_, request_.prompt, request_.growth()};
  for (const Answer& answer : search_.live) group.branches.push_back({answer.tokens});
  if (request_.prompt_logprobs) group.next_scored = 1;
  return group;
}

void Decoder::ask(const Paths& paths, Questions& questions, LogitEditor& editor) const {
  const auto ask_after = [&](const Tokens& tokens, int sample) {
    SamplingRule& rule = questions.rules.emplace_back(
        request_.strategy == Strategy::samples ? request_.sampling : SamplingRule{});
    rule.random_key = random_key(request_, sample, std::ssize(tokens));
    questions.row_edits.push_back(editor.add(request_, tokens));
    questions.candidates.push_back(extras_.candidates);
    questions.top_logprobs.push_back(extras_.top_logprobs);
  };
  if (paths.empty()) {
    for (const Answer& answer : search_.live) ask_after(answer.tokens, answer.sample);
  }
  for (const Tokens& path : paths) {
    Tokens guessed = tokens();
    ask_after(guessed, 0);
    for (const int32_t guess : path) {
      guessed.push_back(guess);
      ask_after(guessed, 0);
    }
  }
}

// Each token is chosen just as it would be without guesses. A right guess only means that the reply
// for the next one is at hand.
std::vector<Fork> Decoder::advance(const Paths& paths, std::span<const Reply> replies) {
  if (paths.empty()) return step(replies);
  size_t path = 0;
  for (size_t right = 0;; ++right) {
    if (step(replies.subspan(right, 1)).empty()) return {};
    const auto chosen = std::span(tokens()).last(right + 1);
    const Fork otherwise{static_cast<int>(path), chosen.back(), static_cast<int>(right)};
    while (std::ranges::mismatch(chosen, paths[path]).in1 != chosen.end()) {
      replies = replies.subspan(paths[path].size() + 1);
      if (++path == paths.size()) return {otherwise};
    }
  }
}

std::vector<Fork> Decoder::step(std::span<const Reply> replies) {
  has_advanced_ = true;
  // A search goes on without a branch that the constraints leave no token; a sample cannot.
  const auto stuck =
      std::ranges::count(replies, kNoToken, [](const Reply& reply) { return reply.choice.token; });
  if (std::ranges::any_of(prompt_logprobs_, [](float logprob) { return std::isnan(logprob); }) ||
      (stuck > 0 && request_.strategy == Strategy::samples)) {
    search_ = {};
    return {};
  }
  if (request_.max_new_tokens == 0) {
    search_ = {.finished = std::vector<Answer>(request_.answers)};
    return {};
  }
  switch (request_.strategy) {
    case Strategy::samples: return advance_samples(request_, search_, replies);
    case Strategy::beams: return advance_beams(request_, search_, replies);
    case Strategy::contrast: return advance_contrast(request_, search_, replies);
  }
  return {};
}

Completion Decoder::take_completion() {
  return {id_, std::move(search_.finished), std::move(prompt_logprobs_)};
}

Json Decoder::save() const {
  return search_.live.front().tokens.empty() ? Json() : save_search(search_);
}

int64_t Decoder::generated_tokens() const {
  if (request_.strategy != Strategy::samples && !search_.live.empty()) {
    return request_.answers * std::ssize(search_.live.front().tokens);
  }
  int64_t tokens = 0;
  for (const std::vector<Answer>* answers : {&search_.live, &search_.finished}) {
    for (const Answer& answer : *answers) tokens += std::ssize(answer.tokens);
  }
  return tokens;
}

double Decoder::share_done() const {
  const int64_t prompt = request_.prompt.length();
  const int64_t done = has_advanced_ ? prompt + std::ssize(search_.live.front().tokens) : 0;
  return static_cast<double>(done) / static_cast<double>(prompt + request_.max_new_tokens);
}

}  // namespace spillway
