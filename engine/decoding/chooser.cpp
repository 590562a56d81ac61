#include "engine/decoding/chooser.h"

#include <algorithm>

namespace spillway {

Chooser::Chooser(const ModelSpec& spec, const BatchLimits& limits, Arena& device, Arena& pinned)
    : rules_(limits.chunks(), device, pinned),
      choices_(limits.chunks(), device, pinned),
      scored_(limits.scored_rows(), device, pinned),
      // One row's always fit, and all the rows' nearly always.
      most_edits_(limits.extras.edits_logits ? spec.vocabulary + limits.kv_blocks * kBlockTokens
                                             : 0),
      row_edits_(limits.chunks(), device, pinned),
      edits_(most_edits_, device, pinned) {
  const auto lists = [&](int width) {
    return Lists{
        width, {limits.chunks(), device, pinned}, {limits.chunks() * width, device, pinned}};
  };
  candidates_ = lists(limits.extras.candidates);
  top_logprobs_ = lists(limits.extras.top_logprobs);
  if (limits.extras.edits_logits)
    edited_ = device.take_padded(DType::fp32, limits.chunks(), spec.vocabulary);
}

Replies Chooser::choose(const Batch& batch, const Tensor& logits, const Questions& questions,
                        Queue& queue) {
  const int64_t rows = std::ssize(questions.rules);
  const Tensor own = logits.slice_rows(0, rows);
  const Tensor edited = edit(own, questions, queue);
  const bool was_edited = edited.data != own.data;

  rules_.send(questions.rules, queue);
  queue.run(Sample{edited, rules_.on_device(), choices_.on_device()});
  if (was_edited) queue.run(Score{own, {choices_.on_device(), 1}});
  choices_.fetch(rows, queue);
  if (candidates_.rank(edited, questions.candidates, queue)) {
    if (was_edited) queue.run(Score{own, candidates_.on_device()});
    candidates_.choices.fetch(rows * candidates_.width, queue);
  }
  if (top_logprobs_.rank(own, questions.top_logprobs, queue))
    top_logprobs_.choices.fetch(rows * top_logprobs_.width, queue);

  const int64_t scored = std::ssize(batch.scored);
  std::ranges::transform(batch.scored, scored_.stage(scored).begin(),
                         [](const Batch::Scored& it) { return Choice{it.token}; });
  scored_.send_staged(queue);
  queue.run(Score{logits.slice_rows(rows, scored), {scored_.on_device(), 1}});
  scored_.fetch(scored, queue);
  queue.synchronize();

  Replies replies{.scored = scored_.on_host()};
  for (int64_t row = 0; row < rows; ++row) {
    replies.branches.push_back({choices_.on_host()[row],
                                candidates_.of(row, questions.candidates[row]),
                                top_logprobs_.of(row, questions.top_logprobs[row])});
  }
  return replies;
}

// Returns `logits` themselves if no row has edits.
Tensor Chooser::edit(const Tensor& logits, const Questions& questions, Queue& queue) {
  const std::vector<RowEdits>& rows = questions.row_edits;
  const auto changes = [](const RowEdits& row) {
    return row.count > 0 || row.normalises || row.bans_rest;
  };
  if (std::ranges::none_of(rows, changes)) return logits;

  for (int64_t first = 0, end = 0; first < logits.rows; first = end) {
    if (first > 0) queue.synchronize();
    const int32_t first_edit = rows[first].first;
    int64_t edits = 0;
    while (end < logits.rows && edits + rows[end].count <= most_edits_) edits += rows[end++].count;
    std::ranges::transform(std::span(rows).subspan(first, end - first),
                           row_edits_.stage(end - first).begin(), [&](RowEdits row) {
                             row.first -= first_edit;
                             return row;
                           });
    row_edits_.send_staged(queue);
    edits_.send(questions.edits.subspan(first_edit, edits), queue);
    queue.run(Edit{logits.slice_rows(first, end - first), row_edits_.on_device(),
                   edits_.on_device(), edited_.slice_rows(first, end - first)});
  }
  return edited_.slice_rows(0, logits.rows);
}

bool Chooser::Lists::rank(const Tensor& logits, std::span<const int32_t> wanted, Queue& queue) {
  if (std::ranges::count(wanted, 0) == logits.rows) return false;
  counts.send(wanted, queue);
  queue.run(Rank{logits, on_device()});
  return true;
}

std::span<const Choice> Chooser::Lists::of(int64_t row, int count) const {
  return count == 0 ? std::span<const Choice>() : choices.on_host().subspan(row * width, count);
}

}  // namespace spillway
