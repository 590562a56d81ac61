#pragma once

#include <filesystem>
#include <memory>
#include <ranges>
#include <span>
#include <stop_token>
#include <vector>

#include "io/stored_tensor.h"
#include "io/weight_file.h"

namespace spillway {

// The weight files of a model's folder, safetensors, PyTorch's or a pack, checked and open.
// Extents stay valid when it is moved.
//
// As in transformers, an index only says which files make up the model. Every tensor in them
// counts, and where two shards hold one name, the shard whose own name sorts last wins.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);
  // A pack that is striped over these files.
  explicit Checkpoint(std::span<const std::filesystem::path> stripes);

  const StoredTensors& tensors() const { return tensors_; }
  auto files() const {
    return std::views::transform(files_, [](const auto& file) -> const File& { return *file; });
  }

  // Of a sample of every tensor. Neither the files' names and times nor their division into shards
  // count. Journals save it, so it never changes. Throws Stopped.
  uint64_t sample_digest(const std::stop_token& stop) const;

 private:
  void add_file(const std::filesystem::path& path);

  std::vector<std::unique_ptr<WeightFile>> files_;
  StoredTensors tensors_;
};

}  // namespace spillway
