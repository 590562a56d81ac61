#pragma once

#include <cstdint>
#include <vector>

#include "engine/decoding/request.h"
#include "io/file.h"

namespace spillway {

// The order in which rows are best run: those that start alike together, so that their common part
// is still cached, and otherwise the longest first, so that the job does not end on a few of them.
// Rows move only within a window, which is as large as a bounded memory allows. The order waits on
// disk.
class RowOrder {
 public:
  RowOrder(int64_t window_bytes, const std::filesystem::path& temporary_folder);

  void add(int64_t number, const Request& request);
  // A row that needs no compute.
  void add(int64_t number) { add_row(number, INT64_MAX, {}); }
  // After the last `add`.
  void close();

  int64_t size() const { return size_; }
  int64_t at(int64_t place);

 private:
  struct Row {
    int64_t number = 0;
    int64_t length = 0;
    uint32_t first_hash = 0;
    uint32_t hashes = 0;
  };

  void add_row(int64_t number, int64_t length, const std::vector<uint32_t>& hashes);
  void sort_window();

  int64_t window_bytes_;
  std::vector<Row> rows_;
  std::vector<uint32_t> hashes_;
  File numbers_;
  int64_t size_ = 0;
};

}  // namespace spillway
