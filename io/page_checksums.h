#pragma once

#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "io/file.h"

namespace spillway {

class DamagedPack : public Error {
 public:
  DamagedPack(const std::filesystem::path& file, std::string_view cause);

  std::filesystem::path path;
};

inline constexpr int64_t kChecksumBytes = 4;

// The checksums of whole pages, as a file keeps them. They depend on the pages' numbers, so that a
// sound page in the wrong place fails too.
std::string checksum_pages(std::span<const std::byte> pages, int64_t first_page);

// Guards a file of whole pages that are followed by a checksum for each. Checksums stay on the disk
// and are read only for pages that have not passed yet, so a page costs one bit of memory, and is
// hashed once however often it is read. For any thread.
class PageChecksums {
 public:
  // `file` is open for buffered reads, and outlives this.
  explicit PageChecksums(const File& file);

  // How many of these bytes lie before the checksums.
  int64_t covered_part(int64_t offset, int64_t bytes) const;
  // Starts to fetch what `verify` will need, which would else wait behind the reads in flight.
  void prefetch(int64_t offset, int64_t bytes) const;
  // `offset` is that of a page, and the covered part of `bytes` is whole pages. Throws DamagedPack.
  void verify(int64_t offset, std::span<const std::byte> bytes) const;

 private:
  struct Pages {
    int64_t first = 0;
    int64_t count = 0;
  };

  // From the first to the last of those that have not passed.
  Pages unverified(int64_t offset, int64_t bytes) const;
  int64_t checksum_offset(int64_t page) const;

  const File& file_;
  const int64_t pages_;
  mutable std::mutex mutex_;
  mutable std::vector<bool> passed_;
};

}  // namespace spillway
