#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops.h"

namespace spillway {

class Config;

// Rotary position embedding, of every kind that transformers has.
class Rotary {
 public:
  // What a family's own keys say. The config's rope_parameters or rope_scaling go on top.
  struct Base {
    int head_size = 0;
    int trained_tokens = 0;
    double theta = 10'000;
    double rotated_share = 1;
    Pairing pairing = Pairing::halves;
  };

  Rotary(const Config& config, const Base& base);

  Pairing pairing() const { return pairing_; }
  int width() const { return 2 * static_cast<int>(frequencies_.size()); }
  // How long a sequence may be, once the scaling has stretched it.
  int64_t context_tokens() const { return context_tokens_; }

  // Radians per position, for each pair. Two kinds change them as a sequence grows, so they depend
  // on `length`: the prompt's for its tokens, and the sequence's so far for a later token.
  std::vector<float> frequencies(int64_t length) const;
  // If not, they are those of every shorter length.
  bool varies_at(int64_t length) const { return length > short_tokens_; }
  // Writes one row of RotateStore::rotation.
  void fill(std::span<const float> frequencies, int64_t position, std::span<float> row) const;

 private:
  void scale_llama3(const Config& settings, double original_tokens);
  void scale_yarn(const Config& settings, double original_tokens, double factor);
  void scale_longrope(const Config& settings, double original_tokens, double factor);

  Pairing pairing_;
  double theta_;
  std::vector<float> frequencies_;
  float magnitude_ = 1;
  int64_t context_tokens_;

  // Past this length, "longrope" has a second set of frequencies and "dynamic" raises theta.
  int64_t short_tokens_ = INT64_MAX;
  std::vector<float> long_frequencies_;
  double dynamic_factor_ = 0;
};

}  // namespace spillway
