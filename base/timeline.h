#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_size.h"
#include "base/stopwatch.h"
#include "base/track.h"

namespace spillway {

// A file of spans in Chrome's trace event format, which Perfetto opens. It is written as they come,
// and is whole JSON after each write. When it is full or cannot be written, the user gets a notice
// and later spans are dropped. For any number of threads.
class Timeline {
 public:
  static constexpr int64_t kMostBytes = 256 * kMiB;
  // How every such file starts.
  static constexpr std::string_view kOpening = R"({"traceEvents":[)";

  explicit Timeline(std::filesystem::path path, int64_t most_bytes = kMostBytes);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  // The time from which all others count is that of construction.
  double seconds() const { return clock_.seconds(); }

  // One row of the timeline, whose spans nest. For one thread at a time. It goes on in the row of
  // an earlier lane of its name, if that has been destroyed.
  class Lane {
   public:
    Lane(Timeline& timeline, const char* name);
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;
    ~Lane();

    void begin(const SpanLabel& label, double seconds);
    void end(double seconds);

   private:
    struct Open {
      SpanLabel label;
      int64_t nanoseconds = 0;
    };

    int64_t advance_to(double seconds);

    Timeline& timeline_;
    size_t row_ = 0;
    int64_t last_nanoseconds_ = 0;
    std::vector<Open> open_;
  };

 private:
  struct Row {
    std::string_view name;
    bool taken = false;
    int64_t last_nanoseconds = 0;  // As its last lane left it.
  };

  // These need the mutex.
  void add(std::string_view event);
  void flush();
  bool write_at_end(std::string_view text) const;

  const std::filesystem::path path_;
  const int64_t most_bytes_;
  const Stopwatch clock_;
  int descriptor_ = -1;

  std::mutex mutex_;
  std::vector<Row> rows_;
  std::string unwritten_;
  int64_t written_bytes_ = 0;  // Up to the closing brackets.
  bool stopped_ = false;
};

// A track whose spans take the host's time. Without a timeline it does nothing.
class HostTrack : public Track {
 public:
  HostTrack(Timeline* timeline, const char* name) : timeline_(timeline) {
    if (timeline != nullptr) lane_.emplace(*timeline, name);
  }

  void begin_span(const SpanLabel& label) override {
    if (lane_) lane_->begin(label, timeline_->seconds());
  }
  void end_span() noexcept override {
    if (lane_) lane_->end(timeline_->seconds());
  }

 private:
  Timeline* timeline_;
  std::optional<Timeline::Lane> lane_;
};

}  // namespace spillway
