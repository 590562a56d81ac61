#include "io/weight_file.h"

#include <fcntl.h>

#include <algorithm>

#include "io/direct_reader.h"

namespace spillway {

WeightFile::WeightFile(std::span<const std::filesystem::path> stripes)
    : StripedFile(stripes, O_RDONLY), buffered_(stripes, O_RDONLY) {
  for (int64_t index = 0; index < std::ssize(stripes); ++index) {
    bypass_page_cache(stripe(index));
    // Small reads are scattered, and long ones call `prefetch`.
    posix_fadvise(buffered_.stripe(index).descriptor(), 0, 0, POSIX_FADV_RANDOM);
  }
}

std::string WeightFile::read_at(int64_t offset, int64_t bytes) const {
  if (!checksums_) return buffered_.read_at(offset, bytes);
  const Extent extent{this, offset, bytes};
  const int64_t first = offset - extent.lead_bytes();
  std::string window =
      buffered_.read_at(first, std::max(extent.lead_bytes() + bytes,
                                        checksums_->covered_part(first, extent.window_bytes())));
  checksums_->verify(first, std::as_bytes(std::span(window)));
  window.erase(0, extent.lead_bytes()).resize(bytes);
  return window;
}

}  // namespace spillway
