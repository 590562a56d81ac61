#pragma once

#include <future>
#include <list>
#include <span>
#include <string>
#include <string_view>

#include "io/stored_tensor.h"
#include "io/striped_file.h"

namespace spillway {

// Writes a pack front to back, in a few MiB of memory and a bounded share of the page cache. One
// block is hashed and written on another thread while the caller makes the next. Nothing has the
// pack's name until `commit`, and without it the drafts are removed.
class PackWriter {
 public:
  // Where a stripe is written first.
  static std::filesystem::path draft_of(const std::filesystem::path& stripe);

  // `names` are those of all the tensors that it will hold.
  PackWriter(std::span<const std::filesystem::path> stripes, std::span<const std::string> names);

  // The next bytes of the tensor in hand.
  void append(std::string_view bytes);
  // Ends that tensor, which is as `tensor` says but for the extent.
  void end_tensor(const std::string& name, StoredTensor tensor);
  // Gives a second name to a tensor that has ended.
  void alias(const std::string& name, const std::string& other);

  // Adds the header and the checksums, waits for the disks, and returns the pack's size.
  int64_t finish();
  void commit();

 private:
  int64_t position() const { return block_offset_ + std::ssize(block_); }
  void send_block();
  void write_pages(int64_t offset, std::string_view pages);

  std::list<StagedFile> drafts_;
  StripedFile file_;
  File checksums_;  // Their place in the pack is known only at the end.
  const int64_t header_bytes_;
  StoredTensors tensors_;
  int64_t tensor_offset_;

  int64_t block_offset_;
  std::string block_;
  std::string sent_block_;
  std::future<void> sending_;  // Last, so that it is waited for first.
};

}  // namespace spillway
