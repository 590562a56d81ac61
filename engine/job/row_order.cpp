#include "engine/job/row_order.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

namespace spillway {

RowOrder::RowOrder(int64_t window_bytes, const std::filesystem::path& temporary_folder)
    : window_bytes_(window_bytes), numbers_(File::temporary(temporary_folder)) {}

void RowOrder::add(int64_t number, const Request& request) {
  add_row(number, request.max_new_tokens, request.prompt.prefix_hashes());
}

void RowOrder::add_row(int64_t number, int64_t length, const std::vector<uint32_t>& hashes) {
  rows_.push_back({number, length, static_cast<uint32_t>(hashes_.size()),
                   static_cast<uint32_t>(hashes.size())});
  hashes_.insert(hashes_.end(), hashes.begin(), hashes.end());
  // Vectors grow by doubling, and sorting needs as much again.
  const size_t bytes = 5 * rows_.size() * sizeof(Row) + 3 * hashes_.size() * sizeof(uint32_t);
  if (static_cast<int64_t>(bytes) >= window_bytes_) close();
}

void RowOrder::close() {
  sort_window();
  std::string bytes(rows_.size() * sizeof(int64_t), '\0');
  for (size_t place = 0; place < rows_.size(); ++place)
    std::memcpy(&bytes[place * sizeof(int64_t)], &rows_[place].number, sizeof(int64_t));
  numbers_.write(bytes);
  size_ += std::ssize(rows_);
  rows_ = std::vector<Row>();
  hashes_ = std::vector<uint32_t>();
}

int64_t RowOrder::at(int64_t place) {
  int64_t number = 0;
  std::memcpy(&number, numbers_.read_at(place * int64_t{sizeof(number)}, sizeof(number)).data(),
              sizeof(number));
  return number;
}

// A walk of the tree of prefixes, which at each fork takes first the branch with the longest row.
void RowOrder::sort_window() {
  struct Family {
    std::span<Row> rows;
    uint32_t depth = 0;  // The blocks that they are known to share.
  };
  const auto rank = [](const Row& row) { return std::pair(-row.length, row.number); };
  std::ranges::sort(rows_, {}, rank);
  for (std::vector<Family> pending{{rows_}}; !pending.empty();) {
    const auto [rows, depth] = pending.back();
    pending.pop_back();

    // Each row joins the first that has the same next block. Those with none stand alone.
    std::unordered_map<uint32_t, uint32_t> leader_of_block;
    std::vector<std::pair<uint32_t, Row>> led;
    led.reserve(rows.size());
    for (const Row& row : rows) {
      auto leader = static_cast<uint32_t>(led.size());
      if (depth < row.hashes)
        leader = leader_of_block.try_emplace(hashes_[row.first_hash + depth], leader).first->second;
      led.emplace_back(leader, row);
    }
    std::ranges::sort(led, {},
                      [&](const auto& it) { return std::pair(it.first, rank(it.second)); });

    for (size_t first = 0, end = 0; first < led.size(); first = end) {
      for (; end < led.size() && led[end].first == led[first].first; ++end)
        rows[end] = led[end].second;
      if (end - first > 2) pending.push_back({rows.subspan(first, end - first), depth + 1});
    }
  }
}

}  // namespace spillway
