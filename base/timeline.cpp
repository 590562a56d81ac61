#include "base/timeline.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"

namespace spillway {
namespace {

constexpr std::string_view kClosing = "\n]}\n";
constexpr int64_t kWriteBytes = 64 * kKiB;

// The format's unit.
std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string title_of(const SpanLabel& label) {
  return label.number < 0 ? label.name : fmt::format("{} {}", label.name, label.number);
}

}  // namespace

Timeline::Timeline(std::filesystem::path path, int64_t most_bytes)
    : path_(std::move(path)), most_bytes_(most_bytes) {
  std::error_code told_by_open;
  std::filesystem::create_directories(path_.parent_path(), told_by_open);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail("cannot write the timeline, {}: {}", path_.string(), system_message());
  unwritten_ = kOpening;
  unwritten_ += R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"spillway"}})";
  flush();
}

Timeline::~Timeline() {
  flush();
  close(descriptor_);
}

void Timeline::add(std::string_view event) {
  if (stopped_) return;
  const size_t more_bytes = unwritten_.size() + event.size() + 2 + kClosing.size();
  if (written_bytes_ + static_cast<int64_t>(more_bytes) > most_bytes_) {
    flush();
    stopped_ = true;
    notice("the timeline, {}, has reached {} and ends here; the job goes on", path_.string(),
           format_bytes(most_bytes_));
    return;
  }
  unwritten_.append(",\n").append(event);
  if (std::ssize(unwritten_) >= kWriteBytes) flush();
}

// Each write replaces the closing brackets and ends with them, so the process may end at any time.
void Timeline::flush() {
  if (stopped_) return;
  const int64_t bytes = std::ssize(unwritten_);
  if (write_at_end(unwritten_.append(kClosing))) {
    written_bytes_ += bytes;
  } else {
    stopped_ = true;
    notice("cannot write the timeline, {}: {}; it ends here, and the job goes on", path_.string(),
           system_message());
    if (ftruncate(descriptor_, written_bytes_) == 0 && written_bytes_ > 0) write_at_end(kClosing);
  }
  unwritten_.clear();
}

bool Timeline::write_at_end(std::string_view text) const {
  for (int64_t done = 0; done < std::ssize(text);) {
    const int64_t count =
        pwrite(descriptor_, text.data() + done, text.size() - done, written_bytes_ + done);
    if (count < 0) return false;
    done += count;
  }
  return true;
}

Timeline::Lane::Lane(Timeline& timeline, const char* name) : timeline_(timeline) {
  const std::scoped_lock lock(timeline.mutex_);
  std::vector<Row>& rows = timeline.rows_;
  const auto is_free = [&](const Row& row) { return row.name == name && !row.taken; };
  row_ = std::ranges::find_if(rows, is_free) - rows.begin();
  if (row_ == rows.size()) {
    rows.push_back({name});
    timeline.add(
        fmt::format(R"({{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})",
                    row_ + 1, name));
  }
  rows[row_].taken = true;
  last_nanoseconds_ = rows[row_].last_nanoseconds;
}

Timeline::Lane::~Lane() {
  const std::scoped_lock lock(timeline_.mutex_);
  timeline_.rows_[row_].taken = false;
  timeline_.rows_[row_].last_nanoseconds = last_nanoseconds_;
}

// Viewers tell how spans nest from their times alone, so no two times in a row are equal.
int64_t Timeline::Lane::advance_to(double seconds) {
  return last_nanoseconds_ = std::max<int64_t>(last_nanoseconds_ + 1, std::llround(seconds * 1e9));
}

void Timeline::Lane::begin(const SpanLabel& label, double seconds) {
  open_.push_back({label, advance_to(seconds)});
}

void Timeline::Lane::end(double seconds) {
  const auto [label, start] = open_.back();
  open_.pop_back();
  std::string figures;
  for (const auto& [name, value] : label.figures) {
    if (name != nullptr)
      figures += fmt::format(R"({}"{}":{})", figures.empty() ? "" : ",", name, value);
  }
  const std::string event = fmt::format(
      R"({{"ph":"X","pid":1,"tid":{},"ts":{},"dur":{},"name":"{}","args":{{{}}}}})", row_ + 1,
      microseconds(start), microseconds(advance_to(seconds) - start), title_of(label), figures);
  const std::scoped_lock lock(timeline_.mutex_);
  timeline_.add(event);
}

}  // namespace spillway
