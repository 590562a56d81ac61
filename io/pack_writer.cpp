#include "io/pack_writer.h"

#include <fcntl.h>

#include <algorithm>

#include "io/pack_format.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlockBytes = kMiB;
// Written and not yet on a disk: enough to keep several busy, and soon flushed.
constexpr int64_t kDirtyBytes = 64 * kMiB;

StripedFile start_drafts(std::span<const fs::path> stripes, std::list<StagedFile>& drafts) {
  std::vector<fs::path> paths;
  for (const fs::path& stripe : stripes) {
    drafts.emplace_back(stripe, paths.emplace_back(PackWriter::draft_of(stripe)));
  }
  return {paths, O_WRONLY};
}

}  // namespace

fs::path PackWriter::draft_of(const fs::path& stripe) { return stripe.string() + ".partial"; }

PackWriter::PackWriter(std::span<const fs::path> stripes, std::span<const std::string> names)
    : file_(start_drafts(stripes, drafts_)),
      checksums_(File::temporary(stripes.front().parent_path())),
      header_bytes_(pack_header_bytes(names)),
      tensor_offset_(header_bytes_),
      block_offset_(header_bytes_) {
  block_.reserve(kBlockBytes);
  sent_block_.reserve(kBlockBytes);
}

void PackWriter::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kBlockBytes - position() % kBlockBytes);
    block_ += part;
    bytes.remove_prefix(part.size());
    if (position() % kBlockBytes == 0) send_block();
  }
}

void PackWriter::end_tensor(const std::string& name, StoredTensor tensor) {
  tensor.extent = {.offset = tensor_offset_, .bytes = position() - tensor_offset_};
  append(std::string(tensor.extent.window_bytes() - tensor.extent.bytes, '\0'));
  tensor_offset_ = position();
  tensors_.emplace(name, std::move(tensor));
}

void PackWriter::alias(const std::string& name, const std::string& other) {
  tensors_.emplace(name, tensors_.at(other));
}

int64_t PackWriter::finish() {
  send_block();
  sending_.get();
  const int64_t end = position();
  write_pages(0, pack_header(tensors_, header_bytes_, end));
  const int64_t bytes = checksums_.size();
  for (int64_t done = 0; done < bytes; done += kBlockBytes) {
    file_.write_at(end + done, checksums_.read_at(done, std::min(kBlockBytes, bytes - done)));
  }
  for (StagedFile& draft : drafts_) draft.file().sync();
  return end + bytes;
}

void PackWriter::commit() {
  for (StagedFile& draft : drafts_) draft.commit();
}

void PackWriter::send_block() {
  if (sending_.valid()) sending_.get();
  const int64_t offset = std::exchange(block_offset_, position());
  std::swap(block_, sent_block_);
  block_.clear();
  sending_ = std::async(std::launch::async, [this, offset] {
    write_pages(offset, sent_block_);
    file_.start_writing_back(offset, std::ssize(sent_block_));
    if (offset >= kDirtyBytes) file_.evict(offset - kDirtyBytes, kBlockBytes);
  });
}

void PackWriter::write_pages(int64_t offset, std::string_view pages) {
  const int64_t first = offset / kPageBytes;
  checksums_.write_at(first * kChecksumBytes,
                      checksum_pages(std::as_bytes(std::span(pages)), first));
  file_.write_at(offset, pages);
}

}  // namespace spillway
