#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/batching/batch.h"
#include "engine/batching/prompt.h"

namespace spillway {

// What is done to the logits before a token is chosen.
struct Constraints {
  std::vector<std::pair<int32_t, float>> logit_bias;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int no_repeat_ngram_size = 0;
  std::vector<Tokens> bad_words;
  int64_t min_new_tokens = 0;
  std::vector<Tokens> choices;  // If there are any, the answer is one of them. Sorted.

  bool any() const {
    return !logit_bias.empty() || repetition_penalty != 1 || presence_penalty != 0 ||
           frequency_penalty != 0 || no_repeat_ngram_size > 0 || !bad_words.empty() ||
           min_new_tokens > 0 || !choices.empty();
  }
};

enum class Strategy { samples, beams, contrast };
enum class EarlyStopping { when_unlikely_to_improve, when_enough, never };

// Every token in it is within the vocabulary, and its lengths are within the context.
struct Request {
  Prompt prompt;
  int64_t max_new_tokens = 1;
  Tokens end_tokens;
  // Whether new tokens, of which all but the last were already asked about, hold a stop string.
  std::function<bool(std::span<const int32_t>)> reaches_stop;
  Constraints constraints;

  Strategy strategy = Strategy::samples;
  int answers = 1;
  SamplingRule sampling;  // Its random key is the request's seed. Greedy by default.
  int width = 1;          // The beams, or the candidates of contrastive search.
  float length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::when_unlikely_to_improve;
  float penalty_alpha = 0;

  int top_logprobs = 0;
  bool prompt_logprobs = false;

  // The engine does not look at these; they say how the answers are shown.
  struct Display {
    bool logprobs = false;
    bool skip_special_tokens = true;
    std::vector<std::string> stop_strings;
    std::vector<std::pair<Tokens, std::string>> choices;
  } display;

  // The continuations that beam search weighs at each step.
  int beam_candidates() const { return std::max<int>(2, 1 + end_tokens.size()) * width; }
  Growth growth() const;
  Extras extras() const;
};

enum class FinishReason { length, end_token, stop_string, choice };

struct ListedToken {
  int32_t token = 0;
  float logprob = 0;
};

struct Answer {
  Tokens tokens;  // With the end token, if there was one.
  std::vector<float> logprobs;
  std::vector<ListedToken> top_logprobs;  // The request's number of them for each token.
  FinishReason reason = FinishReason::length;
  int sample = 0;   // Its number among samples.
  float score = 0;  // What a search ranks it by.
};

struct Completion {
  int64_t id = 0;
  std::vector<Answer> answers;         // Empty if no token could be chosen.
  std::vector<float> prompt_logprobs;  // From the prompt's second token on.
};

}  // namespace spillway
