#pragma once

#include "base/json.h"
#include "engine/decoding/logit_editor.h"
#include "engine/decoding/search.h"

namespace spillway {

// Follows one request from step to step: what to ask of the logits, and what to make of the
// replies.
class Decoder {
 public:
  // `saved` is null or from `save`. Throws Error if it does not suit the request.
  Decoder(int64_t id, Request request, const Json& saved, int64_t vocabulary);

  // As the scheduler is to start it.
  Group group() const;
  // Adds a question for each reply of a turn with these paths.
  void ask(const Paths& paths, Questions& questions, LogitEditor& editor) const;
  // Takes the log-probability of the next token of the prompt.
  void score(float logprob) { prompt_logprobs_.push_back(logprob); }
  // Returns the next branches; none if the request is finished.
  std::vector<Fork> advance(const Paths& paths, std::span<const Reply> replies);
  Completion take_completion();

  // Null until there is something to lose.
  Json save() const;

  int64_t id() const { return id_; }
  const Request& request() const { return request_; }
  // The first branch's new tokens.
  const Tokens& tokens() const { return search_.live.front().tokens; }
  bool has_advanced() const { return has_advanced_; }
  // The length of the answers so far, together.
  int64_t generated_tokens() const;
  // From 0 to 1, if it runs to its limit.
  double share_done() const;

 private:
  std::vector<Fork> step(std::span<const Reply> replies);

  int64_t id_;
  Request request_;
  Extras extras_ = request_.extras();
  Search search_;
  std::vector<float> prompt_logprobs_;
  bool has_advanced_ = false;
};

}  // namespace spillway
