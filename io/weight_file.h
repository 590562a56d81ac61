#pragma once

#include <optional>

#include "io/page_checksums.h"
#include "io/striped_file.h"

namespace spillway {

// A checkpoint's file, open twice: for a DirectReader, and for `read_at` through the page cache.
class WeightFile final : public StripedFile {
 public:
  explicit WeightFile(std::span<const std::filesystem::path> stripes);

  // From now on, every page is verified before either kind of read hands it out.
  void use_checksums() { checksums_.emplace(buffered_); }

  const PageChecksums* checksums() const override { return checksums_ ? &*checksums_ : nullptr; }
  std::string read_at(int64_t offset, int64_t bytes) const override;

 private:
  StripedFile buffered_;
  std::optional<PageChecksums> checksums_;
};

}  // namespace spillway
