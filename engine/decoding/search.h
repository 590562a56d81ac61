#pragma once

// The strategies that take a request from one step to the next. All that they know is in a Search.

#include <span>
#include <vector>

#include "engine/batching/group.h"
#include "engine/decoding/chooser.h"
#include "engine/decoding/request.h"

namespace spillway {

struct Search {
  std::vector<Answer> live;  // The branches, all of one length.
  std::vector<Answer> finished;
};

// Each takes a reply, with a token, for each live branch, and returns how the new live branches
// come from them. When none is left, `finished` holds the answers, in order.
std::vector<Fork> advance_samples(const Request& request, Search& search,
                                  std::span<const Reply> replies);
std::vector<Fork> advance_beams(const Request& request, Search& search,
                                std::span<const Reply> replies);
std::vector<Fork> advance_contrast(const Request& request, Search& search,
                                   std::span<const Reply> replies);

// The key of the random numbers for a sample's new token at `position`.
uint64_t random_key(const Request& request, int sample, int64_t position);
void extend(Answer& answer, const Choice& choice, const Reply& reply);
// Returns whether the answer is complete, and if so sets its reason.
bool concludes(const Request& request, Answer& answer);

}  // namespace spillway
