#pragma once

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "io/extent.h"
#include "io/read_queue.h"

namespace spillway {

// Makes later reads of `file` bypass the page cache, if its file system allows that. They must then
// go through a DirectReader.
void bypass_page_cache(const File& file);
// Some file systems take the request and then refuse the reads, so this is sure only after one.
bool bypasses_page_cache(const File& file);

// Reads extents with many requests in flight, and hands them back in the order they were asked for.
// Where direct reads are refused it makes buffered ones, and drops their pages from the cache: they
// would count against a container's limit, and be evicted before the next pass came back for them.
// It follows a file's stripes, and verifies its checksums. For one thread.
class DirectReader {
 public:
  // Enough to fill an array of NVMe drives. More would only delay the extent that is needed next.
  static constexpr int64_t kMostBytesInFlight = int64_t{32} << 20;

  explicit DirectReader(std::unique_ptr<ReadQueue> queue = make_read_queue());
  // Waits for the requests in flight, so that their memory can be freed afterwards.
  ~DirectReader();

  std::string_view backend() const { return queue_->name(); }

  // Queues a read of the extent's window into `window`, which is page-aligned.
  void submit(const Extent& extent, std::byte* window);
  // The number of extents that were submitted and not yet waited for.
  int64_t pending() const { return std::ssize(pending_); }
  // Blocks until the oldest pending extent is whole. Reads make progress only during this call.
  void wait_oldest();

 private:
  struct Request {
    Extent whole;                // As first asked for: the fields below move on after a short read.
    const File* file = nullptr;  // The stripe.
    int64_t offset = 0;
    int64_t bytes = 0;
    int64_t needed_bytes = 0;  // Fewer than `bytes` where the window passes the extent's end.
    std::byte* to = nullptr;
    int64_t* unfinished = nullptr;  // Its extent's entry in pending_.
    bool direct = false;            // As the file was when the request last started.
  };

  void start_waiting_requests();
  // Waits for any request, and returns it with its result. Its pages leave the page cache.
  std::pair<Request, int64_t> take_outcome();
  void finish_one();

  std::unique_ptr<ReadQueue> queue_;
  std::deque<int64_t> pending_;  // Unfinished requests, for each extent.
  std::deque<Request> waiting_;
  std::array<Request, ReadQueue::kDepth> in_flight_;
  std::vector<int> free_ids_;
  int64_t bytes_in_flight_ = 0;
};

}  // namespace spillway
