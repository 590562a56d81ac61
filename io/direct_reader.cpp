#include "io/direct_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <numeric>

#include "base/byte_size.h"
#include "base/error.h"
#include "io/page_checksums.h"

namespace spillway {
namespace {

constexpr int64_t kRequestBytes = 4 * kMiB;

// Returns whether the file system agreed.
bool set_direct(const File& file, bool direct) {
  const int flags = fcntl(file.descriptor(), F_GETFL);
  return fcntl(file.descriptor(), F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

}  // namespace

void bypass_page_cache(const File& file) {
  // Should reads be buffered after all, the kernel must not read ahead into pages that nobody
  // drops.
  posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);
  set_direct(file, true);
}

bool bypasses_page_cache(const File& file) {
  return (fcntl(file.descriptor(), F_GETFL) & O_DIRECT) != 0;
}

DirectReader::DirectReader(std::unique_ptr<ReadQueue> queue)
    : queue_(std::move(queue)), free_ids_(ReadQueue::kDepth) {
  std::iota(free_ids_.begin(), free_ids_.end(), 0);
}

DirectReader::~DirectReader() {
  while (free_ids_.size() < in_flight_.size()) take_outcome();
}

void DirectReader::submit(const Extent& extent, std::byte* window) {
  const int64_t first = extent.offset - extent.lead_bytes();
  int64_t needed_bytes = extent.lead_bytes() + extent.bytes;
  if (const PageChecksums* checksums = extent.file->checksums()) {
    const int64_t covered_bytes = checksums->covered_part(first, extent.window_bytes());
    needed_bytes = std::max(needed_bytes, covered_bytes);
    checksums->prefetch(first, covered_bytes);
  }
  int64_t& unfinished = pending_.emplace_back(0);
  for (int64_t done = 0; done < needed_bytes; ++unfinished) {
    const auto [file, offset, bytes] =
        extent.file->locate(first + done, std::min(kRequestBytes, needed_bytes - done));
    waiting_.push_back({.whole = {extent.file, first + done, bytes},
                        .file = file,
                        .offset = offset,
                        .bytes = round_up(bytes, kPageBytes),
                        .needed_bytes = bytes,
                        .to = window + done,
                        .unfinished = &unfinished});
    done += bytes;
  }
}

void DirectReader::wait_oldest() {
  while (pending_.front() > 0) {
    start_waiting_requests();
    finish_one();
  }
  pending_.pop_front();
}

void DirectReader::start_waiting_requests() {
  while (!waiting_.empty() && !free_ids_.empty() && bytes_in_flight_ < kMostBytesInFlight) {
    const int id = free_ids_.back();
    free_ids_.pop_back();
    Request& request = in_flight_[id] = waiting_.front();
    waiting_.pop_front();
    request.direct = bypasses_page_cache(*request.file);
    bytes_in_flight_ += request.bytes;
    queue_->start({request.file->descriptor(), request.offset, request.bytes, request.to, id});
  }
}

std::pair<DirectReader::Request, int64_t> DirectReader::take_outcome() {
  const auto [id, result] = queue_->finish();
  const Request& request = in_flight_[id];
  free_ids_.push_back(id);
  bytes_in_flight_ -= request.bytes;
  if (!request.direct && result > 0) {
    const int64_t first = round_down(request.offset, kPageBytes);
    posix_fadvise(request.file->descriptor(), first, request.offset + result - first,
                  POSIX_FADV_DONTNEED);
  }
  return {request, result};
}

void DirectReader::finish_one() {
  auto [request, result] = take_outcome();
  const File& file = *request.file;
  const Extent& whole = request.whole;
  if (result >= request.needed_bytes) {
    if (const PageChecksums* checksums = whole.file->checksums()) {
      checksums->verify(whole.offset, {request.to + request.needed_bytes - whole.bytes,
                                       static_cast<size_t>(whole.bytes)});
    }
    --*request.unfinished;
    return;
  }

  // EINVAL is how a direct read is refused: always, or for where a short read left off.
  const bool again = result == -EINTR || result == -EAGAIN ||
                     (result == -EINVAL && request.direct && set_direct(file, false));
  if (result < 0 && !again) {
    fail("cannot read {} at byte {}: {}; check its disk, and run the job again",
         file.path().string(), request.offset, system_message(static_cast<int>(-result)));
  }
  if (result == 0 || whole.file->size() < whole.offset + whole.bytes) {
    fail("{} became shorter while it was in use; restore it, and run the job again",
         file.path().string());
  }
  const int64_t done = std::max<int64_t>(result, 0);
  request.offset += done;
  request.to += done;
  request.bytes -= done;
  request.needed_bytes -= done;
  waiting_.push_front(request);
}

}  // namespace spillway
