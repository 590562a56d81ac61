#pragma once

#include <span>
#include <vector>

#include "base/byte_size.h"
#include "io/file.h"

namespace spillway {

// One file's bytes, dealt out in turn to several, so that any long read keeps all their disks busy.
// With one path it is a plain file. Only the operations that take an offset follow the stripes.
class StripedFile : public File {
 public:
  static constexpr int64_t kStripeBytes = kMiB;

  StripedFile(std::span<const std::filesystem::path> paths, int flags);

  int64_t size() const override;
  bool changed() const override;
  Place locate(int64_t offset, int64_t bytes) const override;
  const File& stripe(int64_t index) const { return index == 0 ? *this : others_[index - 1]; }

 private:
  std::vector<File> others_;  // The first stripe is the base class's.
};

}  // namespace spillway
