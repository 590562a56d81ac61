#include <gmock/gmock.h>

#include <random>

#include "engine/speculation/lookup.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Paths paths_within(const GuessTree& tree, int64_t tokens, double least_chance = 0.05) {
  return tree.best_paths(tokens, least_chance);
}

TEST(GuessTree, TakesTheLikeliestLineAndThenTheBranchesThatPay) {
  GuessTree tree;
  const int one = tree.add(0, 1, 0.6);
  tree.add(0, 2, 0.3);
  const int three = tree.add(one, 3, 0.4);
  tree.add(three, 4, 0.3);
  tree.add(three, 5, 0.1);  // It would cost four tokens.
  EXPECT_THAT(paths_within(tree, 1), ElementsAre(Tokens{1}));
  EXPECT_THAT(paths_within(tree, 3), ElementsAre(Tokens{1, 3, 4}));
  EXPECT_THAT(paths_within(tree, 50), ElementsAre(Tokens{1, 3, 4}, Tokens{2}));
  EXPECT_THAT(paths_within(tree, 50, 0.7), IsEmpty());
}

TEST(GuessTree, RandomTreesKeepToTheirTokens) {
  std::mt19937 generator(1);
  for (int trial = 0; trial < 300; ++trial) {
    GuessTree tree;
    for (int nodes = 1; nodes < 40; ++nodes) {
      const auto parent = static_cast<int>(generator() % nodes);
      tree.add(parent, nodes, tree[parent].chance * static_cast<double>(generator() % 101) / 100);
    }
    const auto tokens = static_cast<int64_t>(generator() % 30);
    int64_t left = tokens;
    int64_t cost = -1;
    for (const Tokens& path : tree.best_paths(left, 0.01)) cost += std::ssize(path) + 1;
    EXPECT_GE(left, 0);
    EXPECT_EQ(tokens - left, std::max<int64_t>(cost, 0));
  }
}

TEST(Lookup, FollowsTheLongestMatchAndThenTheLatest) {
  EXPECT_THAT(Lookup::find(Tokens{1, 2, 3, 4, 9, 2, 5, 1, 2}, 2).next, ElementsAre(3, 4));
  EXPECT_THAT(Lookup::find(Tokens{2, 3, 2, 5, 6, 2}, 2).next, ElementsAre(5, 6));
  EXPECT_THAT(Lookup::find(Tokens{7, 8, 7}, 5).next, ElementsAre(8, 7, 8, 7, 8));
  EXPECT_THAT(Lookup::find(Tokens{1, 2, 3}, 5).next, IsEmpty());
}

TEST(Lookup, FallsSilentWhenWrongAndRecoversWithoutGuessing) {
  Lookup lookup;
  const Lookup::Match match = Lookup::find(Tokens{1, 2, 3, 1, 2}, 1);
  const auto after = [&](int32_t actual) {
    for (int trial = 0; trial < 100; ++trial) lookup.learn(match, Tokens{actual});
    GuessTree tree;
    lookup.guess(match, tree);
    return paths_within(tree, 9);
  };
  EXPECT_THAT(after(4), IsEmpty());
  EXPECT_THAT(after(3), ElementsAre(Tokens{3}));
}

}  // namespace
}  // namespace spillway
