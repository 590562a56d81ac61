#include "io/page_checksums.h"

#include <xxhash.h>

#include <algorithm>

#include "base/buffer.h"

namespace spillway {

DamagedPack::DamagedPack(const std::filesystem::path& file, std::string_view cause)
    : Error(fmt::format("{} is damaged ({}); copy it again, or make it again with `spillway pack`",
                        file.string(), cause)),
      path(file) {}

std::string checksum_pages(std::span<const std::byte> pages, int64_t first_page) {
  std::string checksums;
  for (int64_t page = 0; page < std::ssize(pages) / kPageBytes; ++page) {
    const uint32_t checksum =
        XXH3_64bits(&pages[page * kPageBytes], kPageBytes) + first_page + page;
    checksums.append(reinterpret_cast<const char*>(&checksum), kChecksumBytes);
  }
  return checksums;
}

PageChecksums::PageChecksums(const File& file)
    : file_(file), pages_(file.size() / (kPageBytes + kChecksumBytes)), passed_(pages_) {
  if (checksum_offset(pages_) != file.size()) fail("its size is not that of a pack");
}

int64_t PageChecksums::covered_part(int64_t offset, int64_t bytes) const {
  return std::clamp<int64_t>(pages_ * kPageBytes - offset, 0, bytes);
}

void PageChecksums::prefetch(int64_t offset, int64_t bytes) const {
  const Pages pages = unverified(offset, bytes);
  file_.prefetch(checksum_offset(pages.first), pages.count * kChecksumBytes);
}

void PageChecksums::verify(int64_t offset, std::span<const std::byte> bytes) const {
  const auto [first, count] = unverified(offset, std::ssize(bytes));
  if (count == 0) return;
  const std::string expected = file_.read_at(checksum_offset(first), count * kChecksumBytes);
  const std::string found =
      checksum_pages(bytes.subspan(first * kPageBytes - offset, count * kPageBytes), first);
  if (found != expected) {
    const int64_t page =
        first + (std::ranges::mismatch(found, expected).in1 - found.begin()) / kChecksumBytes;
    const File::Place place = file_.locate(page * kPageBytes, kPageBytes);
    throw DamagedPack(place.file->path(),
                      fmt::format("the page at byte {} fails its checksum", place.offset));
  }
  const std::scoped_lock lock(mutex_);
  std::fill_n(passed_.begin() + first, count, true);
}

PageChecksums::Pages PageChecksums::unverified(int64_t offset, int64_t bytes) const {
  int64_t first = offset / kPageBytes;
  int64_t end = first + covered_part(offset, bytes) / kPageBytes;
  const std::scoped_lock lock(mutex_);
  while (first < end && passed_[first]) ++first;
  while (first < end && passed_[end - 1]) --end;
  return {first, end - first};
}

int64_t PageChecksums::checksum_offset(int64_t page) const {
  return pages_ * kPageBytes + page * kChecksumBytes;
}

}  // namespace spillway
