#include "engine/speculation/guess_tree.h"

#include <algorithm>

namespace spillway {

int GuessTree::add(int parent, int32_t token, double chance) {
  for (int node = parent + 1; node < std::ssize(nodes_); ++node) {
    if (nodes_[node].parent != parent || nodes_[node].token != token) continue;
    nodes_[node].chance = std::max(nodes_[node].chance, chance);
    return node;
  }
  nodes_.push_back({parent, token, chance, nodes_[parent].depth + 1});
  return static_cast<int>(nodes_.size()) - 1;
}

// Paths share no compute, so a guess that branches off pays for its whole path. The dearest guess
// that is taken sets a price for a token, which is raised until they fit.
Paths GuessTree::best_paths(int64_t& tokens, double least_chance) const {
  // What a node gains together with the best line of guesses after it, less their price.
  std::vector<double> gain(nodes_.size());
  std::vector<int> heir(nodes_.size());
  for (double price = least_chance;; price = std::max(price * 1.1, 0.001)) {
    std::ranges::fill(heir, 0);
    for (auto node = static_cast<int>(nodes_.size()) - 1; node > 0; --node) {
      gain[node] = nodes_[node].chance - price + (heir[node] != 0 ? gain[heir[node]] : 0);
      int& best = heir[nodes_[node].parent];
      if (gain[node] > (best != 0 ? gain[best] : 0)) best = node;
    }

    Paths paths;
    int64_t cost = -1;
    std::vector<bool> taken(nodes_.size());
    taken[0] = true;
    for (int node = 1; node < std::ssize(nodes_); ++node) {
      const int parent = nodes_[node].parent;
      const bool is_first = parent == 0 && heir[0] == node;
      if (taken[node] || !taken[parent] ||
          gain[node] <= (is_first ? 0 : price * nodes_[node].depth))
        continue;
      Tokens& path = paths.emplace_back();
      for (int step = parent; step != 0; step = nodes_[step].parent)
        path.insert(path.begin(), nodes_[step].token);
      for (int step = node; step != 0; step = heir[step]) {
        path.push_back(nodes_[step].token);
        taken[step] = true;
      }
      cost += std::ssize(path) + 1;
    }
    if (cost > tokens) continue;
    tokens -= std::max<int64_t>(cost, 0);
    return paths;
  }
}

}  // namespace spillway
