#include "io/striped_file.h"

#include <algorithm>

namespace spillway {

StripedFile::StripedFile(std::span<const std::filesystem::path> paths, int flags)
    : File(paths.front(), flags) {
  for (const std::filesystem::path& path : paths.subspan(1)) others_.emplace_back(path, flags);
}

int64_t StripedFile::size() const {
  int64_t bytes = File::size();
  for (const File& other : others_) bytes += other.size();
  return bytes;
}

bool StripedFile::changed() const {
  return File::changed() || std::ranges::any_of(others_, &File::changed);
}

File::Place StripedFile::locate(int64_t offset, int64_t bytes) const {
  if (others_.empty()) return {this, offset, bytes};
  const int64_t stripes = 1 + std::ssize(others_);
  const int64_t turn = offset / kStripeBytes;
  const int64_t within = offset % kStripeBytes;
  return {&stripe(turn % stripes), turn / stripes * kStripeBytes + within,
          std::min(bytes, kStripeBytes - within)};
}

}  // namespace spillway
