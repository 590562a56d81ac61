#include "engine/speculation/drafter.h"

#include <algorithm>
#include <cmath>

#include "engine/decoding/search.h"

namespace spillway {
namespace {

// The chance that the large model's choice is each of these tokens, if the draft is to be believed.
std::vector<std::pair<int32_t, double>> odds_of(const Reply& reply) {
  // A sampled row draws with the large model's own noise, so that the two mostly agree.
  if (reply.candidates.empty()) return {{reply.choice.token, 0.75}};
  // A greedy one picks the draft's favourites more often than their probabilities say.
  constexpr double kSharpness = 1.5;
  std::vector<std::pair<int32_t, double>> odds;
  double rest = 1;
  double total = 0;
  for (const Choice& candidate : reply.candidates) {
    odds.emplace_back(candidate.token, std::pow(candidate.probability, kSharpness));
    rest -= candidate.probability;
    total += odds.back().second;
  }
  total += std::max(rest, 0.0) * std::pow(reply.candidates.back().probability, kSharpness - 1) / 2;
  for (auto& [token, chance] : odds) chance /= total;
  return odds;
}

}  // namespace

struct Drafter::Growing {
  const Row& row;
  struct Leaf {
    int node = 0;
    double chance = 1;
  };
  std::vector<Leaf> leaves{Leaf{}};  // One for each branch.
  int64_t depth = 0;
  GuessTree::Node first;

  bool is_sampled() const { return row.request->sampling.temperature > 0; }
};

Drafter::Drafter(const Model& model, const DraftPlan& plan, int64_t vocabulary, Device& device,
                 std::stop_token stop)
    : spec_(model.spec()),
      vocabulary_(vocabulary),
      limits_(plan.batch),
      step_cost_(plan.step_cost),
      runner_(model, plan.weights, plan.batch, device, std::move(stop)),
      scheduler_(plan.batch) {}

std::vector<GuessTree::Node> Drafter::guess(std::span<const Row> rows, double least_chance) {
  std::vector<Growing> growing;
  for (const Row& row : rows) {
    growing.push_back({row});
    if (!can_read(row)) continue;
    const int branches = growing.back().is_sampled() ? 1 : limits_.extras.branches;
    scheduler_.add({.id = std::ssize(growing) - 1,
                    .prompt = {.tokens = {row.text.begin(), row.text.end()}, .root = 0},
                    .growth = {branches, DraftPlan::kLongestPath - 1},
                    .branches = {Group::Branch{}}});
  }

  while (!scheduler_.idle()) {
    const Batch batch = scheduler_.next_batch({});
    Questions questions;
    for (const Batch::Turn& turn : batch.turns) ask(growing[turn.id], questions);
    const Replies replies = runner_.run(batch, questions);
    std::span<const Reply> unread = replies.branches;
    for (const Batch::Turn& turn : batch.turns) {
      scheduler_.advance(turn.id, grow(growing[turn.id], unread.first(turn.replies), least_chance));
      unread = unread.subspan(turn.replies);
    }
  }

  std::vector<GuessTree::Node> firsts;
  firsts.reserve(growing.size());
  for (const Growing& row : growing) firsts.push_back(row.first);
  return firsts;
}

void Drafter::learn(const GuessTree::Node& first, int32_t actual) {
  constexpr double kWeightOfOne = 1.0 / 32;
  if (first.token == kNoToken) return;
  const int right = first.token == actual ? 1 : 0;
  ++trials_;
  right_ += right;
  trust_ = std::clamp(trust_ + kWeightOfOne * (right - first.chance), 0.1, 1.0);
}

bool Drafter::is_hopeless() const { return trials_ >= 16 && right_ * 8 < trials_; }

bool Drafter::can_read(const Row& row) const {
  return row.most_guesses > 0 &&
         std::ssize(row.text) + DraftPlan::kLongestPath <= spec_.context_tokens &&
         std::ranges::max(row.text) < spec_.vocabulary;
}

// The row's penalties and bans are left to the large model.
void Drafter::ask(const Growing& row, Questions& questions) const {
  const Request& request = *row.row.request;
  SamplingRule rule = request.sampling;
  rule.random_key = random_key(request, 0, row.row.new_tokens + row.depth);
  const size_t size = questions.rules.size() + row.leaves.size();
  questions.rules.resize(size, rule);
  questions.row_edits.resize(size);
  questions.candidates.resize(size, row.is_sampled() ? 0 : limits_.extras.candidates);
  questions.top_logprobs.resize(size);
}

std::vector<Fork> Drafter::grow(Growing& row, std::span<const Reply> replies,
                                double least_chance) const {
  std::vector<std::pair<Growing::Leaf, Fork>> children;
  for (int branch = 0; branch < std::ssize(replies); ++branch) {
    const Growing::Leaf& leaf = row.leaves[branch];
    for (const auto& [token, odds] : odds_of(replies[branch])) {
      if (token == kNoToken || token >= vocabulary_) continue;
      const double chance = leaf.chance * trust_ * odds;
      if (row.first.token == kNoToken) row.first = {0, token, chance};
      if (chance >= least_chance)
        children.push_back(
            {{row.row.tree->add(leaf.node, token, chance), chance}, {branch, token}});
    }
  }
  std::ranges::sort(children, std::greater(), [](const auto& child) { return child.first.chance; });
  children.resize(std::min<size_t>(children.size(), limits_.extras.branches));

  row.leaves.clear();
  std::vector<Fork> forks;
  double hope = 0;
  for (const auto& [leaf, fork] : children) {
    row.leaves.push_back(leaf);
    forks.push_back(fork);
    hope += leaf.chance;
  }
  // A pass gains some three tokens, and the next step some half of what is still hoped for.
  const bool pays = hope / 2 > 3 * step_cost_;
  const bool is_short = ++row.depth < std::min(row.row.most_guesses, DraftPlan::kLongestPath);
  return pays && is_short ? forks : std::vector<Fork>();
}

}  // namespace spillway
