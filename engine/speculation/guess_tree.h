#pragma once

#include <vector>

#include "engine/batching/batch.h"

namespace spillway {

// Guesses at what follows one sequence. Node 0 stands for the sequence itself.
class GuessTree {
 public:
  struct Node {
    int parent = 0;
    int32_t token = kNoToken;
    double chance = 1;  // That it and all before it are right.
    int depth = 0;
  };

  const Node& operator[](int node) const { return nodes_[node]; }

  // Returns the node. `chance` is at most the parent's. A guess that is made twice has the better.
  int add(int parent, int32_t token, double chance);

  // The likeliest guesses that fit in `tokens`, counted as Scheduler::Guesser does, which are taken
  // from it. Each token gains at least `least_chance` of a new one.
  Paths best_paths(int64_t& tokens, double least_chance) const;

 private:
  std::vector<Node> nodes_{Node{}};
};

}  // namespace spillway
