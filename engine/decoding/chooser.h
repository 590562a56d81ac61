#pragma once

#include <span>
#include <vector>

#include "engine/batching/batch.h"
#include "engine/model/spec.h"
#include "kernels/upload.h"

namespace spillway {

// What is asked of a pass's logits. Each vector but the last has an entry for each reply.
struct Questions {
  std::vector<SamplingRule> rules;
  std::vector<RowEdits> row_edits;
  std::vector<int32_t> candidates;
  std::vector<int32_t> top_logprobs;
  std::span<const LogitEdit> edits;
};

// The answers for one branch. Every logprob is the model's own, from before the edits.
struct Reply {
  Choice choice;
  std::span<const Choice> candidates;  // By the edited logits, the best first.
  std::span<const Choice> top_logprobs;
  float resemblance = 0;  // The largest cosine of its last state with an earlier one.
};

struct Replies {
  std::vector<Reply> branches;
  std::span<const Choice> scored;
};

// Does all the work on the vocabulary on the device, and brings back a few numbers for each row.
class Chooser {
 public:
  Chooser(const ModelSpec& spec, const BatchLimits& limits, Arena& device, Arena& pinned);

  // `logits` are those of batch.logit_rows. Waits for the queue. The replies last until the next
  // call.
  Replies choose(const Batch& batch, const Tensor& logits, const Questions& questions,
                 Queue& queue);

 private:
  // A list for each row, of a length of its own.
  struct Lists {
    int width = 0;
    Upload<int32_t> counts;
    Upload<Choice> choices;

    Shortlists on_device() const { return {choices.on_device(), width, counts.on_device()}; }
    // Returns whether any row wanted one.
    bool rank(const Tensor& logits, std::span<const int32_t> wanted, Queue& queue);
    std::span<const Choice> of(int64_t row, int count) const;
  };

  Tensor edit(const Tensor& logits, const Questions& questions, Queue& queue);

  Upload<SamplingRule> rules_;
  Upload<Choice> choices_;
  Upload<Choice> scored_;
  Lists candidates_;
  Lists top_logprobs_;
  Tensor edited_;
  int64_t most_edits_;
  Upload<RowEdits> row_edits_;
  Upload<LogitEdit> edits_;
};

}  // namespace spillway
