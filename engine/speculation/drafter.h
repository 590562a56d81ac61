#pragma once

#include <span>
#include <stop_token>

#include "engine/batching/scheduler.h"
#include "engine/decoding/request.h"
#include "engine/planning/plan.h"
#include "engine/runner.h"
#include "engine/speculation/guess_tree.h"

namespace spillway {

// Guesses with a small resident model. Each round is a short job of its own, which finds the rows'
// earlier tokens as shared prefixes, so nothing has to be kept in step with the large model.
class Drafter {
 public:
  struct Row {
    const Request* request = nullptr;
    int64_t new_tokens = 0;
    std::span<const int32_t> text;  // The prompt and the new tokens.
    int64_t most_guesses = 0;       // On one path.
    GuessTree* tree = nullptr;
  };

  // `vocabulary` is the large model's.
  Drafter(const Model& model, const DraftPlan& plan, int64_t vocabulary, Device& device,
          std::stop_token stop);

  // Adds guesses to the rows' trees, for as long as a step is likely to gain more than it costs.
  // Returns each row's best first guess, or a node with no token.
  std::vector<GuessTree::Node> guess(std::span<const Row> rows, double least_chance);
  // Takes such a guess, and the token that did follow.
  void learn(const GuessTree::Node& first, int32_t actual);
  // Whether it has been wrong so often that its memory would serve better for weights.
  bool is_hopeless() const;

  int64_t device_bytes() const { return runner_.device_bytes(); }

 private:
  struct Growing;

  bool can_read(const Row& row) const;
  void ask(const Growing& row, Questions& questions) const;
  std::vector<Fork> grow(Growing& row, std::span<const Reply> replies, double least_chance) const;

  const ModelSpec& spec_;
  int64_t vocabulary_;
  BatchLimits limits_;
  double step_cost_;
  Runner runner_;
  Scheduler scheduler_;

  // Corrects the model's own confidence.
  double trust_ = 0.9;
  int64_t trials_ = 0;
  int64_t right_ = 0;
};

}  // namespace spillway
