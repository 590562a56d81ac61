#include "engine/batching/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace spillway {

void Scheduler::add(Group group) {
  const Prompt& prompt = group.prompt;
  if (group.growth.kv_blocks(prompt, group.growth.fed_tokens) > pool_.blocks() ||
      group.growth.branches > limits_.extras.branches ||
      std::ssize(prompt.source) > limits_.tokens - limits_.guessed_tokens) {
    fail("a request of {} + {} tokens is larger than any that was planned for", prompt.length(),
         group.growth.fed_tokens);
  }
  if (prompt.root && prompt.root == last_prompt_.root && group.next_scored == INT64_MAX) {
    const auto end = std::ranges::mismatch(prompt.tokens, last_prompt_.tokens).in1;
    group.likely_shared_tokens =
        round_down(std::min(end - prompt.tokens.begin(), prompt.length() - 1), kBlockTokens);
  }
  last_prompt_ = prompt;
  count_waiting(group, 1);
  waiting_.push_back(std::move(group));
  by_id_[waiting_.back().id] = std::prev(waiting_.end());
}

bool Scheduler::wants_more() const {
  return waiting_tokens_ < limits_.tokens && std::ssize(waiting_) < limits_.sequences &&
         waiting_shared_tokens_ <= limits_.relisted_blocks * kBlockTokens;
}

void Scheduler::count_waiting(const Group& group, int sign) {
  waiting_tokens_ += sign * (group.prompt.length() - group.likely_shared_tokens);
  waiting_shared_tokens_ += sign * group.likely_shared_tokens;
}

Batch Scheduler::next_batch(const Slack& slack) {
  Tally pass{.copies = grow_or_pause()};
  for (Group& group : running_) schedule(group, pass);
  while (pass.all_fit && !waiting_.empty() && admit(waiting_.front(), pass, slack.free_tokens)) {
    pass.source_tokens += std::ssize(running_.back().prompt.source);
    schedule(running_.back(), pass);
  }
  if (slack.guess) add_guesses(slack, pass);

  Batch batch = lay_out(pass.work);
  batch.copies = std::move(pass.copies);
  return batch;
}

void Scheduler::advance(int64_t id, std::span<const Fork> forks) {
  const auto group = by_id_.at(id);
  if (!forks.empty()) return group->fork(forks, pool_);
  // Twice the recent mean, since the short ones finish first and a pause costs more than a gap.
  constexpr double kWeightOfOne = 1.0 / 16;
  if (group->growth.may_stop_early)
    usual_new_tokens_ += kWeightOfOne * (2.0 * group->new_tokens() - usual_new_tokens_);
  group->vacate(pool_);
  running_.erase(group);
  by_id_.erase(id);
}

Scheduler::Outlook Scheduler::outlook() const {
  Outlook outlook;
  for (const auto& [id, group] : by_id_) {
    const Growth& growth = group->growth;
    outlook.blocks += growth.kv_blocks(group->prompt, growth.fed_tokens);
    outlook.new_tokens = std::max(outlook.new_tokens, growth.fed_tokens - group->new_tokens() + 1);
  }
  return outlook;
}

std::vector<BlockCopy> Scheduler::shrink_cache(int64_t blocks) {
  std::vector<BlockCopy> moves = pool_.shrink(blocks);
  const auto renumber = [&](std::vector<int32_t>& held) {
    for (int32_t& block : held) {
      if (block >= blocks) block = std::ranges::lower_bound(moves, block, {}, &BlockCopy::from)->to;
    }
  };
  for (Group& group : running_) {
    renumber(group.source_blocks);
    for (Group::Branch& branch : group.branches) renumber(branch.blocks);
  }
  return moves;
}

std::vector<BlockCopy> Scheduler::grow_or_pause() {
  int64_t wanted = 0;
  for (const Group& group : running_) wanted += group.blocks_to_grow();
  for (; wanted > pool_.free_blocks(); ++pauses_) {
    Group& youngest = running_.back();
    wanted -= youngest.blocks_to_grow();
    youngest.vacate(pool_);
    count_waiting(youngest, 1);
    waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  }
  std::vector<BlockCopy> copies;
  for (Group& group : running_) group.grow(pool_, copies);
  return copies;
}

// Never fewer than the group holds.
int64_t Scheduler::likely_blocks(const Group& group) const {
  const int64_t likely =
      std::max(static_cast<int64_t>(usual_new_tokens_), group.new_tokens() * 5 / 4 + 1);
  const Growth& growth = group.growth;
  return growth.kv_blocks(group.prompt, growth.may_stop_early ? std::min(likely, growth.fed_tokens)
                                                              : growth.fed_tokens);
}

// Moves the first waiting group to the running ones, if it may start.
bool Scheduler::admit(Group& group, const Tally& pass, int64_t free_tokens) {
  // A request that starts early should at least last a few passes.
  constexpr int64_t kLeastPasses = 4;
  const int branches = group.growth.branches;
  const int64_t most_tokens = limits_.tokens - limits_.guessed_tokens;
  if (branches > std::min(limits_.sequences - pass.sequences, most_tokens - pass.tokens) ||
      pass.source_tokens + std::ssize(group.prompt.source) > most_tokens) {
    return false;
  }

  group.adopt_prefix((limits_.relisted_blocks - pass.relisted_blocks) / branches, pool_);
  const int64_t room = pool_.free_blocks() + group.adopted_blocks;
  const int64_t blocks_now = group.growth.kv_blocks(group.prompt, group.new_tokens());
  const bool fits_for_now =
      blocks_now + ceil_div((pass.sequences + branches) * kLeastPasses, kBlockTokens) <= room;
  const bool costs_nothing = pass.tokens < free_tokens && fits_for_now;
  if (likely_blocks(group) + pass.promised_blocks > room && !costs_nothing) {
    group.vacate(pool_);
    return false;
  }

  group.occupy(pool_);
  if (!std::exchange(group.has_started, true)) {
    cached_prompt_tokens_ +=
        std::min(group.adopted_blocks * kBlockTokens, std::ssize(group.prompt.tokens));
  }
  count_waiting(group, -1);
  running_.splice(running_.end(), waiting_, waiting_.begin());
  return true;
}

void Scheduler::schedule(Group& group, Tally& pass) {
  pass.sequences += group.growth.branches;
  pass.promised_blocks += likely_blocks(group) - group.least_blocks_held();
  pass.relisted_blocks += group.adopted_blocks * group.growth.branches;

  const int64_t most_tokens = limits_.tokens - limits_.guessed_tokens;
  int64_t left = 0;
  for (const Group::Branch& branch : group.branches) left += group.length() - branch.cached_tokens;
  // The branches get their logits together, so their last tokens wait until all of them fit.
  pass.all_fit = pass.tokens + left <= most_tokens;
  const int64_t goal = group.length() - (pass.all_fit ? 0 : 1);
  for (Group::Branch& branch : group.branches) {
    Work next{&group, &branch, branch.cached_tokens,
              std::min(goal, branch.cached_tokens + most_tokens - pass.tokens)};
    if (next.end == next.first) continue;
    next.first_scored = group.next_scored;
    next.end_scored = std::min(next.end + 1, std::ssize(group.prompt.tokens));
    group.next_scored = std::max(group.next_scored, next.end_scored);
    pass.tokens += next.end - next.first;
    branch.cached_tokens = next.end;
    pass.work.push_back(next);
  }
  group.index_blocks(pool_);
}

void Scheduler::add_guesses(const Slack& slack, Tally& pass) {
  const int64_t tokens = std::min(slack.free_tokens - pass.tokens, limits_.guessed_tokens);
  if (tokens <= 0) return;
  std::vector<int64_t> ids;
  for (const Work& work : pass.work) {
    const Group& group = *work.group;
    if (group.growth.branches == 1 && group.new_tokens() > 0 && work.first == group.length() - 1)
      ids.push_back(group.id);
  }
  const std::vector<Paths> guesses = slack.guess(ids, tokens);

  std::vector<Work> work;
  size_t next = 0;
  for (const Work& plain : pass.work) {
    if (next == guesses.size() || plain.group->id != ids[next]) {
      work.push_back(plain);
      continue;
    }
    Group& group = *by_id_.at(ids[next]);
    for (const Tokens& path : guesses[next++]) {
      const bool is_first = group.branches.front().guesses.empty();
      const int64_t relisted = is_first ? 0 : group.length() / kBlockTokens;
      if (pass.relisted_blocks + relisted <= limits_.relisted_blocks &&
          group.guess(path, pool_, pass.copies)) {
        pass.relisted_blocks += relisted;
      }
    }
    for (const Group::Branch& branch : group.branches)
      work.push_back({&group, &branch, plain.first, plain.end + std::ssize(branch.guesses)});
  }
  pass.work = std::move(work);
}

}  // namespace spillway
