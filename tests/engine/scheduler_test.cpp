#include "engine/batching/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

namespace spillway {
namespace {

using testing::ElementsAre;

Group group_of(int64_t id, Prompt prompt, Growth growth, int branches = 1) {
  return {id, std::move(prompt), growth, std::vector<Group::Branch>(branches)};
}

TEST(Scheduler, PromptChunksShareAPassWithDecodeTokens) {
  Scheduler scheduler({.tokens = 4, .sequences = 2, .kv_blocks = 2});
  scheduler.add(group_of(1, {{10, 11}}, {.fed_tokens = 5}));
  scheduler.add(group_of(2, {{20, 21, 22, 23, 24}}, {.fed_tokens = 5}));

  const Batch first = scheduler.next_batch({});
  EXPECT_THAT(first.decoder.tokens, ElementsAre(10, 11, 20, 21));
  ASSERT_EQ(first.turns.size(), 1);
  scheduler.advance(1, std::vector{Fork{0, 12}});

  const Batch second = scheduler.next_batch({});
  EXPECT_THAT(second.decoder.tokens, ElementsAre(12, 22, 23, 24));
  EXPECT_THAT(second.decoder.positions, ElementsAre(2, 2, 3, 4));
  EXPECT_THAT(second.logit_rows, ElementsAre(0, 3));
}

TEST(Scheduler, BranchesShareTheirPromptsBlocks) {
  Scheduler scheduler({.tokens = 200, .sequences = 4, .kv_blocks = 20, .extras = {.branches = 4}});
  scheduler.add(group_of(1, {Tokens(100, 7)}, {.branches = 4, .fed_tokens = 5}));
  scheduler.next_batch({});
  scheduler.advance(1, std::vector<Fork>{{0, 1}, {0, 2}, {0, 3}, {0, 4}});
  const Batch batch = scheduler.next_batch({});
  EXPECT_EQ(batch.decoder.tokens.size(), 4);
  EXPECT_EQ(batch.copies.size(), 3);
  EXPECT_EQ(scheduler.free_blocks(), 20 - 6 - 4);
}

TEST(Scheduler, APrefixIsComputedOnceAlsoWithinOnePassAndAfterItsRowsEnd) {
  Scheduler scheduler({.tokens = 200, .sequences = 4, .kv_blocks = 9, .relisted_blocks = 9});
  const auto add = [&](int32_t id, Prefix root) {
    Tokens tokens(40, 7);
    tokens.push_back(id);
    scheduler.add(group_of(id, {.tokens = tokens, .root = root}, {}));
  };
  add(1, 0);
  add(2, 0);
  add(3, -1);
  EXPECT_EQ(scheduler.next_batch({}).decoder.tokens.size(), 41 + 9 + 41);
  EXPECT_EQ(scheduler.free_blocks(), 9 - 3 - 1 - 3);
  for (const int id : {1, 2, 3}) scheduler.advance(id, {});
  add(4, 0);
  EXPECT_EQ(scheduler.next_batch({}).decoder.tokens.size(), 9);
  EXPECT_EQ(scheduler.cached_prompt_tokens(), 64);
}

TEST(Scheduler, IdleComputeStartsRequestsBeforeTheirRoomIsSure) {
  for (const auto& [free_tokens, started] : {std::pair{0, 1}, {100, 3}}) {
    Scheduler scheduler({.tokens = 100, .sequences = 3, .kv_blocks = 8});
    for (const int id : {1, 2, 3}) scheduler.add(group_of(id, {{id}}, {.fed_tokens = 100}));
    EXPECT_EQ(scheduler.next_batch({free_tokens}).turns.size(), started);
  }
}

// A random job, with a cache that holds tokens where the real one holds their keys. A slot that is
// lost, shared wrongly or overwritten shows as a branch that reads a context that is not its own.
class RandomJob {
 public:
  explicit RandomJob(int seed) : generator_(seed) {}

  void run() {
    for (int64_t next_id = 0; next_id < kRequests || !scheduler_.idle();) {
      for (; next_id < kRequests && scheduler_.wants_more(); ++next_id) add(next_id);
      if (next_id == kRequests) shrink();
      const Batch batch = scheduler_.next_batch(
          {free_tokens_, [&](auto ids, int64_t tokens) { return guess(ids, tokens); }});
      ASSERT_NO_FATAL_FAILURE(check_limits(batch));
      ASSERT_NO_FATAL_FAILURE(store(batch));
      ASSERT_NO_FATAL_FAILURE(answer(batch));
      // The oldest request is never starved: it needs only a few passes to catch up.
      ASSERT_LT(++passes_since_oldest_moved_, 2000);
    }
    EXPECT_TRUE(open_.empty());
    EXPECT_EQ(scheduler_.free_blocks(), scheduler_.blocks());
  }

  // Pauses, shared tokens, right guesses on a later path, and moved blocks.
  std::array<int64_t, 4> events() const {
    return {scheduler_.pauses(), scheduler_.cached_prompt_tokens(), right_guesses_, moves_};
  }

 private:
  static constexpr int kRequests = 40;
  static constexpr int kMostBranches = 3;

  struct Open {
    Prompt prompt;
    int width;
    int steps_left;
    std::vector<Tokens> contexts;
    Tokens unscored;
  };

  int below(int limit) { return static_cast<int>(generator_() % limit); }

  Tokens random_tokens(int count) {
    Tokens tokens(count);
    for (int32_t& token : tokens) token = below(1'000'000);
    return tokens;
  }

  void add(int64_t id) {
    Prompt prompt{{0}};
    if (has_encoder_) {
      prompt.source = random_tokens(1 + below(limits_.tokens - limits_.guessed_tokens));
    } else {
      prompt = {.tokens = starts_[below(2)], .root = 0};
      prompt.tokens.resize(below(60));
      for (const int32_t token : random_tokens(prompt.tokens.empty() ? 9 : below(2)))
        prompt.tokens.push_back(token);
    }
    const Growth growth{1 + below(kMostBranches), 150, true};
    const int branches = below(2) == 0 ? 1 : growth.branches;
    Group group = group_of(id, prompt, growth, branches);

    // Mostly short, so that the scheduler comes to expect that, and the long ones overrun.
    const int steps = below(4) == 0 ? 151 : 1 + below(4);
    Open& open = open_[id] = {prompt, growth.branches, steps, std::vector(branches, prompt.tokens)};
    if (below(3) == 0) {
      group.next_scored = 1;
      open.unscored.assign(prompt.tokens.rbegin(), prompt.tokens.rend() - 1);
    }
    scheduler_.add(std::move(group));
  }

  std::vector<Paths> guess(std::span<const int64_t> ids, int64_t tokens) {
    std::vector<Paths> guesses;
    for (const int64_t id : ids) {
      Paths& paths = guesses.emplace_back();
      for (int path = below(4); path > 0; --path) {
        const int length = std::min(1 + below(20), open_.at(id).steps_left - 1);
        // Any of them may come to be the first, or not.
        if (length == 0 || length + 1 > tokens) break;
        tokens -= length + 1;
        paths.push_back(random_tokens(length));
      }
    }
    return guesses;
  }

  void shrink() {
    const int64_t blocks = scheduler_.outlook().blocks;
    if (blocks >= scheduler_.blocks()) return;
    const std::vector<BlockCopy> moves = scheduler_.shrink_cache(blocks);
    moves_ += std::ssize(moves);
    store({.copies = moves});
    cache_.resize(blocks * kBlockTokens);
  }

  void check_limits(const Batch& batch) const {
    ASSERT_FALSE(batch.decoder.tokens.empty());
    ASSERT_LE(std::ssize(batch.block_table), limits_.block_table_size());
    ASSERT_LE(std::ssize(batch.logit_rows), limits_.logit_rows());
    ASSERT_LE(std::ssize(batch.copies), limits_.chunks());
    for (const TokenBatch* stack : {&batch.encoder, &batch.decoder}) {
      ASSERT_LE(std::ssize(stack->tokens), limits_.tokens);
      ASSERT_LE(std::ssize(stack->chunks), limits_.chunks());
      ASSERT_TRUE(std::ranges::is_partitioned(
          stack->chunks, [](const Chunk& chunk) { return chunk.tokens == 1; }));
    }
  }

  void store(const Batch& batch) {
    for (const auto& [from, to] : batch.copies) {
      ASSERT_EQ(std::ranges::count(batch.copies, from, &BlockCopy::to), 0);
      std::copy_n(&cache_.at(int64_t{from} * kBlockTokens), kBlockTokens,
                  &cache_.at(int64_t{to} * kBlockTokens));
    }
    std::set<int32_t> written;
    for (const TokenBatch* stack : {&batch.encoder, &batch.decoder}) {
      for (size_t row = 0; row < stack->tokens.size(); ++row) {
        ASSERT_TRUE(written.insert(stack->slots[row]).second);
        cache_.at(stack->slots[row]) = stack->tokens[row];
      }
    }
  }

  Tokens context_of(const Batch& batch, const Chunk& chunk) const {
    Tokens context;
    for (int position = 0; position < chunk.context_tokens; ++position) {
      const int block = batch.block_table.at(chunk.first_block + position / kBlockTokens);
      context.push_back(cache_.at(block * kBlockTokens + position % kBlockTokens));
    }
    return context;
  }

  void answer(const Batch& batch) {
    for (size_t index = 0; index < batch.scored.size(); ++index) {
      Open& open = open_.at(batch.scored[index].id);
      const int32_t row = batch.logit_rows.at(batch.turn_chunks.size() + index);
      ASSERT_FALSE(open.unscored.empty());
      ASSERT_EQ(batch.scored[index].token, open.unscored.back());
      ASSERT_EQ(batch.decoder.positions.at(row) + 1 + open.unscored.size(),
                open.prompt.tokens.size());
      open.unscored.pop_back();
    }
    size_t reply = 0;
    for (const auto& [id, replies, paths] : batch.turns) {
      Open& open = open_.at(id);
      ASSERT_TRUE(open.unscored.empty());
      const size_t first_reply = reply;
      for (size_t branch = 0; branch < std::max(open.contexts.size(), paths.size()); ++branch) {
        Tokens context = open.contexts[paths.empty() ? branch : 0];
        auto position = std::ssize(context) - 1;
        if (!paths.empty())
          context.insert(context.end(), paths[branch].begin(), paths[branch].end());
        const int32_t chunk = batch.turn_chunks.at(reply);
        if (has_encoder_) {
          ASSERT_EQ(context_of(batch, batch.cross_chunks.at(chunk)), open.prompt.source);
        }
        ASSERT_EQ(context_of(batch, batch.decoder.chunks.at(chunk)), context);
        for (; position < std::ssize(context); ++position) {
          const int32_t row = batch.logit_rows.at(reply++);
          ASSERT_EQ(batch.decoder.positions.at(row), position);
          ASSERT_EQ(batch.decoder.tokens.at(row), context[position]);
        }
      }
      ASSERT_EQ(replies, reply - first_reply);
      if (id == open_.begin()->first) passes_since_oldest_moved_ = 0;
      advance(id, open, paths);
    }
  }

  void advance(int64_t id, Open& open, const Paths& paths) {
    std::vector<Fork> forks(--open.steps_left == 0 ? 0 : 1 + below(open.width));
    std::vector<Tokens> contexts;
    for (Fork& fork : forks) {
      fork = {below(static_cast<int>(open.contexts.size())), below(1'000'000)};
      Tokens& context = contexts.emplace_back(open.contexts[fork.parent]);
      if (!paths.empty()) {
        fork.parent = below(static_cast<int>(paths.size()));
        const Tokens& path = paths[fork.parent];
        fork.right_guesses = below(std::min<int>(path.size() + 1, open.steps_left));
        context.insert(context.end(), path.begin(), path.begin() + fork.right_guesses);
        open.steps_left -= fork.right_guesses;
        if (fork.parent > 0) right_guesses_ += fork.right_guesses;
      }
      context.push_back(fork.token);
    }
    open.contexts = contexts;
    scheduler_.advance(id, forks);
    if (forks.empty()) open_.erase(id);
  }

  std::mt19937 generator_;
  const bool has_encoder_ = below(3) == 0;
  const int sequences_ = kMostBranches + below(20);
  const int guessed_tokens_ = below(2) * below(60);
  const BatchLimits limits_{.tokens = sequences_ + below(40) + guessed_tokens_,
                            .sequences = sequences_,
                            .kv_blocks = 40 + below(20),
                            .extras = {.branches = kMostBranches, .scores_prompts = true},
                            .guessed_tokens = guessed_tokens_,
                            .relisted_blocks = below(40)};
  const int64_t free_tokens_ = below(100);
  const std::array<Tokens, 2> starts_{random_tokens(60), random_tokens(60)};
  Scheduler scheduler_{limits_};
  Tokens cache_ = Tokens(limits_.kv_blocks * kBlockTokens, -1);
  std::map<int64_t, Open> open_;
  int passes_since_oldest_moved_ = 0;
  int64_t right_guesses_ = 0;
  int64_t moves_ = 0;
};

TEST(Scheduler, RandomJobsKeepTheLimitsAndTheirOwnCache) {
  std::array<int64_t, 4> events{};
  for (int seed = 0; seed < 200; ++seed) {
    RandomJob job(seed);
    ASSERT_NO_FATAL_FAILURE(job.run()) << "seed " << seed;
    std::ranges::transform(events, job.events(), events.begin(), std::plus());
  }
  EXPECT_THAT(events, testing::Each(testing::Gt(100)));
}

}  // namespace
}  // namespace spillway
