#include "engine/speculation/speculator.h"

#include <algorithm>

#include "base/log.h"

namespace spillway {
namespace {

// Where the tokens do not go round, it is better to give this many to the oldest rows, which are
// mostly the longest and so decide when the job ends.
constexpr int64_t kLeastTokensEach = 4;

Tokens text_of(const Decoder& row) {
  const Prompt& prompt = row.request().prompt;
  Tokens text = prompt.source;
  for (const Tokens* part : {&prompt.tokens, &row.tokens()})
    text.insert(text.end(), part->begin(), part->end());
  return text;
}

}  // namespace

std::vector<Paths> Speculator::guess(std::span<const Decoder* const> rows, int64_t tokens,
                                     double token_cost) {
  // A right guess saves one row a pass. Chances are estimates, so each must pay twice over.
  const double least_chance = 0.02 + 2 * token_cost * static_cast<double>(rows.size());
  const int64_t tokens_each =
      std::max(tokens / std::max<int64_t>(std::ssize(rows), 1), std::min(tokens, kLeastTokensEach));

  std::unordered_map<int64_t, Forecast> forecasts;
  std::vector<GuessTree> trees(rows.size());
  std::vector<Tokens> texts;
  std::vector<Drafter::Row> drafted;
  std::vector<Forecast*> drafted_forecasts;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Decoder& row = *rows[index];
    const Request& request = row.request();
    if (request.strategy != Strategy::samples) continue;
    learn(row);
    const int64_t new_tokens = std::ssize(row.tokens());
    const int64_t most =
        std::min({tokens_each, Plan::kGuessesForOneRow, request.growth().fed_tokens - new_tokens});
    Tokens text = text_of(row);
    Forecast& forecast = forecasts[row.id()] = {new_tokens};
    if (looks_up_) forecast.match = Lookup::find(text, most);
    lookup_.guess(forecast.match, trees[index]);
    if (!drafter_ || std::ssize(drafted) * tokens_each >= tokens) continue;
    drafted.push_back(
        {&request, new_tokens, texts.emplace_back(std::move(text)), most, &trees[index]});
    drafted_forecasts.push_back(&forecast);
  }
  if (drafter_) {
    const std::vector<GuessTree::Node> firsts = drafter_->guess(drafted, least_chance);
    for (size_t index = 0; index < firsts.size(); ++index)
      drafted_forecasts[index]->drafted = firsts[index];
  }
  forecasts_ = std::move(forecasts);

  std::vector<Paths> guesses;
  for (const GuessTree& tree : trees) {
    const auto rows_left = std::ssize(trees) - std::ssize(guesses);
    int64_t share = std::min(tokens, std::max(tokens_each, tokens / rows_left));
    tokens -= share;
    guesses.push_back(tree.best_paths(share, least_chance));
    tokens += share;
  }
  return guesses;
}

int64_t Speculator::drop_hopeless_drafter() {
  if (!drafter_ || !drafter_->is_hopeless()) return 0;
  notice("the draft model is seldom right, so the job goes on without it");
  return std::exchange(drafter_, nullptr)->device_bytes();
}

void Speculator::learn(const Decoder& row) {
  const auto found = forecasts_.find(row.id());
  if (found == forecasts_.end() || found->second.new_tokens >= std::ssize(row.tokens())) return;
  const Forecast& forecast = found->second;
  const auto actual = std::span(row.tokens()).subspan(forecast.new_tokens);
  lookup_.learn(forecast.match, actual);
  if (drafter_) drafter_->learn(forecast.drafted, actual.front());
}

}  // namespace spillway
