#pragma once

#include <array>
#include <string>
#include <vector>

#include "engine/decoding/request.h"

namespace spillway {

// A request, as far as its time and memory go.
struct RowShape {
  int64_t prompt_tokens = 0;
  int64_t shared_tokens = 0;  // Of those, the first so many are another row's too.
  int64_t source_tokens = 0;
  int64_t branches = 0;
  int64_t steps = 0;  // The passes in which it gets logits, at most.
  bool may_stop_early = false;

  // Its own, once it has fed this many new tokens.
  int64_t kv_blocks(int64_t fed) const {
    const Growth growth{static_cast<int>(branches)};
    return ceil_div(source_tokens, kBlockTokens) +
           growth.kv_blocks(prompt_tokens - shared_tokens, std::min(fed, steps - 1));
  }
};

// What the planner knows of a job, in memory that does not grow with it.
struct Workload {
  // Rows that may stop early are planned for both at this length and at their limit.
  static constexpr int64_t kShortNewTokens = 32;

  int64_t requests = 0;
  int64_t sequences = 0;
  int64_t prompt_tokens = 0;
  int64_t shared_tokens = 0;
  // If every request runs to its limit, and if those that may stop early are short.
  int64_t kv_blocks = 0;
  int64_t short_kv_blocks = 0;
  std::vector<RowShape> sample;       // Drawn evenly.
  std::array<RowShape, 2> longest{};  // Of those that run to their limit, and of the others.
  int64_t longest_shared_tokens = 0;
  bool may_stop_early = false;
  bool may_speculate = false;

  int64_t largest_kv_blocks = 1;
  std::string largest_name;  // For messages: "the row on line 7".
  int64_t longest_source = 0;
  Extras extras;
  // Host memory that the front end needs beside the engine while the job runs.
  int64_t front_end_bytes = 0;
  // The most that it needs besides to write one result.
  int64_t result_bytes = 0;
  // The most that one request's constraints hold, in tokens.
  int64_t constraint_tokens = 0;

  int64_t host_bytes() const { return front_end_bytes + result_bytes; }
  void add(const Request& request);

 private:
  int64_t count_shared_tokens(const Request& request);

  std::vector<uint32_t> recent_prefixes_;
};

}  // namespace spillway
