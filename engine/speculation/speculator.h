#pragma once

#include <memory>
#include <unordered_map>

#include "engine/decoding/decoder.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/lookup.h"

namespace spillway {

// Spends a pass's idle compute on the guesses that are most likely to be right.
class Speculator {
 public:
  // `drafter` may be null.
  Speculator(bool looks_up, std::unique_ptr<Drafter> drafter)
      : looks_up_(looks_up), drafter_(std::move(drafter)) {}

  // As Scheduler::Guesser. A token that is guessed costs `token_cost` of the pass's time.
  std::vector<Paths> guess(std::span<const Decoder* const> rows, int64_t tokens, double token_cost);

  // Frees a draft model that has proved useless, and returns the device memory that it held.
  int64_t drop_hopeless_drafter();
  int64_t device_bytes() const { return drafter_ ? drafter_->device_bytes() : 0; }

 private:
  // What was said of a row's next tokens, to be judged when it is seen again.
  struct Forecast {
    int64_t new_tokens = 0;
    Lookup::Match match;
    GuessTree::Node drafted;
  };

  void learn(const Decoder& row);

  bool looks_up_;
  Lookup lookup_;
  std::unique_ptr<Drafter> drafter_;
  std::unordered_map<int64_t, Forecast> forecasts_;
};

}  // namespace spillway
