#include "benchmarks/workloads.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace spillway {
namespace {

// Log-normal, unless `most` is the median.
struct Length {
  int median;
  int most = median;

  int draw(std::mt19937& generator) const {
    constexpr double kSigma = 0.8;
    if (most == median) return median;
    const double length = std::lognormal_distribution(std::log(median), kSigma)(generator);
    return std::clamp(static_cast<int>(std::lround(length)), 1, most);
  }
};

struct Recipe {
  std::string_view name;
  int requests;
  Length prompt;
  Length output;
  int prefix_tokens = 0;  // Each request starts with one of kPrefixes such runs.
};

constexpr int kPrefixes = 4;
constexpr Recipe kRecipes[] = {
    {"uniform", 64, {32}, {32}},
    {"mixed", 96, {24, 128}, {24, 128}},
    {"shared-prefix", 256, {16}, {16}, 256},
    {"single", 1, {32}, {128}},
    {"512/32", 1024, {512}, {32}},
    {"mixed-large", 1024, {256, 2048}, {40, 128}},
};

}  // namespace

std::vector<std::string_view> workload_names() {
  std::vector<std::string_view> names;
  for (const Recipe& recipe : kRecipes) names.push_back(recipe.name);
  return names;
}

Json workload_rows(std::string_view name, int64_t vocabulary) {
  const Recipe& recipe = *std::ranges::find(kRecipes, name, &Recipe::name);
  std::mt19937 lengths(1), tokens(2);
  const auto extended = [&](std::vector<int64_t> ids, int count) {
    std::generate_n(std::back_inserter(ids), count, [&] { return tokens() % vocabulary; });
    return ids;
  };
  std::vector<std::vector<int64_t>> prefixes(kPrefixes);
  for (auto& prefix : prefixes) prefix = extended({}, recipe.prefix_tokens);

  Json rows = Json::array();
  for (int request = 0; request < recipe.requests; ++request) {
    const auto& prefix = prefixes[tokens() % kPrefixes];
    rows.push_back({{"prompt_token_ids", extended(prefix, recipe.prompt.draw(lengths))},
                    {"max_new_tokens", recipe.output.draw(lengths)},
                    {"do_sample", false},
                    {"ignore_eos", true}});
  }
  return rows;
}

}  // namespace spillway
