#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace spillway {

// The file system that holds a path, or would hold it once it was made.
struct FileSystem {
  enum class Kind { local, remote, memory };

  explicit FileSystem(const std::filesystem::path& path);

  std::filesystem::path nearest;  // The path, or its nearest ancestor that exists.
  uint64_t device = 0;
  int64_t free_bytes = 0;
  Kind kind = Kind::local;  // FUSE counts as remote.
  std::string_view name;    // Empty for a local one.
};

// Throws Error unless `bytes`, shared out evenly among the folders, fit on their file systems.
// `purpose` names what needs them. The room of the `doomed` files counts as free.
void check_room(std::span<const std::filesystem::path> folders, int64_t bytes,
                std::string_view purpose, std::span<const std::filesystem::path> doomed = {});

}  // namespace spillway
