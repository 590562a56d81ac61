#pragma once

#include <functional>
#include <list>
#include <unordered_map>
#include <vector>

#include "engine/batching/batch.h"
#include "engine/batching/layout.h"

namespace spillway {

// Continuous batching. Each pass has a token for every branch that is decoding, and prompts fill
// the rest, in chunks and in order of arrival, less any start that was computed before. A source is
// encoded whole, when its request starts.
//
// Blocks are taken as they are needed. A request starts when the cache has room for what all the
// running ones are likely to need, or sooner if compute would idle. If they need more, the youngest
// is paused: it gives up its blocks, waits at the head of the queue, and is computed again. So the
// oldest always goes on.
class Scheduler {
 public:
  // Gives paths for each of the first few requests, of `tokens` in all. A path takes one more than
  // its length, but for a request's first.
  using Guesser = std::function<std::vector<Paths>(std::span<const int64_t> ids, int64_t tokens)>;

  // What a pass may do with compute that would idle.
  struct Slack {
    int64_t free_tokens = 0;  // A pass of up to this many takes little longer than one of one.
    Guesser guess;            // Optional.
  };

  explicit Scheduler(const BatchLimits& limits) : limits_(limits), pool_(limits.kv_blocks) {}

  // `group` holds no blocks. Its id is the caller's name for it.
  void add(Group group);
  // Whether the next pass could use more requests than are waiting.
  bool wants_more() const;
  bool idle() const { return waiting_.empty() && running_.empty(); }

  // Before the next call, each of the batch's turns must be answered with `advance`.
  Batch next_batch(const Slack& slack);
  // With no forks, the request is finished.
  void advance(int64_t id, std::span<const Fork> forks);

  // The most that the present requests can need.
  struct Outlook {
    int64_t blocks = 0;
    int64_t new_tokens = 0;  // Of any one.
  };
  Outlook outlook() const;
  // Between passes, to no fewer than the outlook's. Returns the moves that must be made at once.
  std::vector<BlockCopy> shrink_cache(int64_t blocks);

  int64_t blocks() const { return pool_.blocks(); }
  int64_t free_blocks() const { return pool_.free_blocks(); }
  int64_t pauses() const { return pauses_; }
  int64_t cached_prompt_tokens() const { return cached_prompt_tokens_; }

 private:
  // The pass that is being put together, and what it has taken so far.
  struct Tally {
    std::vector<Work> work;
    std::vector<BlockCopy> copies;
    int64_t tokens = 0;
    int64_t source_tokens = 0;
    int64_t sequences = 0;
    int64_t promised_blocks = 0;  // That running groups are likely to take yet.
    int64_t relisted_blocks = 0;
    bool all_fit = true;
  };

  void count_waiting(const Group& group, int sign);
  std::vector<BlockCopy> grow_or_pause();
  int64_t likely_blocks(const Group& group) const;

  bool admit(Group& group, const Tally& pass, int64_t free_tokens);
  // Adds as much of the group as there is room for.
  void schedule(Group& group, Tally& pass);
  void add_guesses(const Slack& slack, Tally& pass);

  BatchLimits limits_;
  BlockPool pool_;
  std::list<Group> waiting_;
  int64_t waiting_tokens_ = 0;  // That are likely to need computing.
  int64_t waiting_shared_tokens_ = 0;
  Prompt last_prompt_;
  std::list<Group> running_;  // Oldest first, so only the last can be partway through its tokens.
  std::unordered_map<int64_t, std::list<Group>::iterator> by_id_;
  int64_t pauses_ = 0;
  int64_t cached_prompt_tokens_ = 0;
  double usual_new_tokens_ = 256;  // Of a request that may stop early; learnt as they finish.
};

}  // namespace spillway
