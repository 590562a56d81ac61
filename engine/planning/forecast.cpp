#include "engine/planning/forecast.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace spillway {
namespace {

constexpr int64_t kMostKinds = 128;
constexpr int64_t kStepsInALife = 32;

RowShape mean_of(std::span<const RowShape> rows) {
  RowShape mean;
  for (const auto field : {&RowShape::prompt_tokens, &RowShape::shared_tokens,
                           &RowShape::source_tokens, &RowShape::branches, &RowShape::steps}) {
    int64_t sum = 0;
    for (const RowShape& row : rows) sum += row.*field;
    mean.*field = (sum + std::ssize(rows) / 2) / std::ssize(rows);
  }
  mean.shared_tokens = std::min(mean.shared_tokens, mean.prompt_tokens - 1);
  return mean;
}

class Rehearsal {
 public:
  Rehearsal(std::span<const RowShape> kinds, int64_t requests, const BatchLimits& limits,
            const PassCost& cost)
      : kinds_(kinds), requests_(requests), limits_(limits), cost_(cost) {}

  Forecast run() {
    while (started_ < requests_ || !cohorts_.empty()) step();
    return forecast_;
  }

 private:
  // Like rows that started together.
  struct Cohort {
    RowShape row;
    int64_t count = 0;
    int64_t owed_tokens = 0;  // Of their prompts.
    int64_t steps = 0;
  };

  int64_t next_kind() const { return started_ * std::ssize(kinds_) / requests_; }

  int64_t passes_in_next_step() const {
    const RowShape& row = cohorts_.empty() ? kinds_[next_kind()] : cohorts_.back().row;
    int64_t passes = ceil_div(row.steps + row.prompt_tokens / most_tokens_, kStepsInALife);
    for (const Cohort& cohort : cohorts_) {
      if (cohort.owed_tokens == 0) passes = std::min(passes, cohort.row.steps - cohort.steps);
    }
    return passes;
  }

  void step() {
    passes_ = passes_in_next_step();
    load_ = {};
    prompt_tokens_ = sequences_ = held_blocks_ = reserved_blocks_ = 0;
    bool all_go_on = true;
    for (Cohort& cohort : cohorts_) all_go_on = all_go_on && advance(cohort);
    while (all_go_on && admit()) all_go_on = advance(cohorts_.back());
    std::erase_if(cohorts_, [](const Cohort& cohort) { return cohort.steps >= cohort.row.steps; });

    const auto passes = static_cast<double>(passes_);
    if (limits_.extras.scores_prompts) load_.logit_rows = load_.tokens;
    const PassTime time = cost_.time_of(
        {load_.tokens / passes, load_.logit_rows / passes, load_.keys / passes,
         load_.pairs / passes, load_.source_tokens / passes, load_.source_pairs / passes});
    forecast_.passes += passes;
    forecast_.tokens += load_.tokens;
    forecast_.seconds_by_bottleneck[static_cast<int>(time.bottleneck)] += passes * time.seconds;
  }

  int64_t room() const { return passes_ * most_tokens_ - std::llround(load_.tokens); }

  bool admit() {
    if (started_ == requests_) return false;
    const RowShape& row = kinds_[next_kind()];
    const int64_t own_tokens = row.prompt_tokens - row.shared_tokens;
    const int64_t work = std::max(own_tokens, row.source_tokens);
    const int64_t idle_tokens = passes_ * free_tokens_ - std::llround(load_.tokens);
    const int64_t count = std::min(
        {ceil_div((next_kind() + 1) * requests_, std::ssize(kinds_)) - started_,
         (limits_.sequences - sequences_) / row.branches,
         ceil_div(room() - std::llround(load_.source_tokens), work),
         std::max({(limits_.kv_blocks - reserved_blocks_) / row.kv_blocks(row.steps - 1),
                   std::min((limits_.kv_blocks - held_blocks_) / row.kv_blocks(passes_ + 4),
                            ceil_div(idle_tokens, work)),
                   int64_t{cohorts_.empty() ? 1 : 0}})});
    if (count <= 0) return false;
    started_ += count;
    cohorts_.push_back({row, count, count * own_tokens});
    load_.source_tokens += count * row.source_tokens;
    load_.source_pairs += count * row.source_tokens * row.source_tokens;
    return true;
  }

  // Returns whether younger ones may go on too. A pause is taken to cost only its wait.
  bool advance(Cohort& cohort) {
    const RowShape& row = cohort.row;
    const int64_t branches = cohort.count * row.branches;
    sequences_ += branches;
    held_blocks_ += cohort.count * row.kv_blocks(cohort.steps);
    reserved_blocks_ += cohort.count * row.kv_blocks(row.steps - 1);
    if (held_blocks_ > limits_.kv_blocks && &cohort != &cohorts_.front()) return false;

    int64_t passes = passes_;
    if (cohort.owed_tokens > 0) {
      const int64_t tokens = std::clamp<int64_t>(room(), 0, cohort.owed_tokens);
      const int64_t context = (row.shared_tokens + row.prompt_tokens) / 2;
      const int64_t chunk = std::min(row.prompt_tokens - row.shared_tokens, most_tokens_);
      load_.tokens += tokens;
      load_.keys += static_cast<double>(tokens * context) / static_cast<double>(chunk);
      load_.pairs += tokens * context;
      prompt_tokens_ += tokens;
      cohort.owed_tokens -= tokens;
      if (cohort.owed_tokens > 0) return false;
      load_.logit_rows += branches;
      cohort.steps = 1;
      // They decode in the passes that the prompts so far leave.
      passes = std::min(passes * room() / (room() + prompt_tokens_), row.steps - 1);
    }
    const int64_t tokens = branches * passes;
    const int64_t context = row.source_tokens + row.prompt_tokens + cohort.steps + passes / 2;
    load_.tokens += tokens;
    load_.logit_rows += tokens;
    load_.keys += tokens * context;
    load_.pairs += tokens * context;
    cohort.steps += passes;
    return true;
  }

  std::span<const RowShape> kinds_;
  int64_t requests_;
  const BatchLimits& limits_;
  const PassCost& cost_;
  int64_t most_tokens_ = limits_.tokens - limits_.guessed_tokens;
  int64_t free_tokens_ = cost_.free_tokens();

  int64_t started_ = 0;
  std::vector<Cohort> cohorts_;  // Oldest first.
  Forecast forecast_;

  // Of the present step.
  int64_t passes_ = 0;
  Load load_;
  int64_t prompt_tokens_ = 0;
  int64_t sequences_ = 0;
  int64_t held_blocks_ = 0;
  int64_t reserved_blocks_ = 0;
};

}  // namespace

double Forecast::seconds() const {
  return std::reduce(seconds_by_bottleneck.begin(), seconds_by_bottleneck.end());
}

Resource Forecast::bottleneck() const {
  return static_cast<Resource>(std::ranges::max_element(seconds_by_bottleneck) -
                               seconds_by_bottleneck.begin());
}

Forecaster::Forecaster(const Workload& workload, int64_t usual_new_tokens)
    : requests_(workload.requests), shared_blocks_(workload.longest_shared_tokens / kBlockTokens) {
  const auto as_usual = [&](RowShape row) {
    if (row.may_stop_early) row.steps = std::min(row.steps, usual_new_tokens);
    return row;
  };
  longest_ =
      std::ranges::max({workload.longest[0], as_usual(workload.longest[1])}, {}, &RowShape::steps);
  std::vector<RowShape> rows;
  std::ranges::transform(workload.sample, std::back_inserter(rows), as_usual);
  std::ranges::stable_sort(rows, std::greater(), &RowShape::steps);
  const int64_t size = std::ssize(rows);
  const int64_t kinds = std::min(size, kMostKinds);
  for (int64_t kind = 0; kind < kinds; ++kind) {
    const int64_t first = kind * size / kinds;
    kinds_.push_back(mean_of(std::span(rows).subspan(first, (kind + 1) * size / kinds - first)));
  }
}

Forecast Forecaster::forecast(const BatchLimits& limits, const PassCost& cost) const {
  BatchLimits own = limits;
  own.kv_blocks -= shared_blocks_;
  Forecast all = rehearse_all(own, cost);
  // The longest row may be lost among the kinds, and outlast them.
  const double passes = std::max(static_cast<double>(longest_.steps) - all.passes, 0.0);
  const auto rows = static_cast<double>(longest_.branches);
  const double keys =
      rows * (longest_.source_tokens + longest_.prompt_tokens + longest_.steps - passes / 2);
  const PassTime time = cost.time_of({rows, rows, keys, keys});
  all.passes += passes;
  all.seconds_by_bottleneck[static_cast<int>(time.bottleneck)] += passes * time.seconds;
  return all;
}

Forecast Forecaster::rehearse_all(const BatchLimits& limits, const PassCost& cost) const {
  const auto rehearse = [&](int64_t requests) {
    return Rehearsal(kinds_, requests, limits, cost).run();
  };
  // Once the batch has turned over a few times, each further row adds the same.
  const int64_t enough = round_up(3 * limits.sequences, kMostKinds);
  if (requests_ <= 3 * enough) return rehearse(requests_);
  const Forecast shorter = rehearse(enough);
  Forecast all = rehearse(2 * enough);
  const double further = static_cast<double>(requests_ - 2 * enough) / static_cast<double>(enough);
  const double growth = 1 + further * std::max(0.25, 1 - shorter.seconds() / all.seconds());
  all.passes += further * (all.passes - shorter.passes);
  all.tokens += further * (all.tokens - shorter.tokens);
  for (double& seconds : all.seconds_by_bottleneck) seconds *= growth;
  return all;
}

}  // namespace spillway
