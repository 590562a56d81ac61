#pragma once

#include <array>
#include <cstdint>

namespace spillway {

// What a span is called: {"pass", 7, {{{"tokens", 512}}}} shows as "pass 7", with one figure. Names
// are literals that need no escaping in JSON, so a label costs nothing until it is shown.
struct SpanLabel {
  struct Figure {
    const char* name = nullptr;  // Null if there is none.
    int64_t value = 0;
  };

  const char* name = nullptr;
  int64_t number = -1;  // Negative if there is none.
  std::array<Figure, 3> figures{};
};

// A row of nested spans of time, for the timeline and for a GPU's profiler. A span ends on the
// thread that began it. Any thread may use a track, one at a time.
class Track {
 public:
  virtual ~Track() = default;

  virtual void begin_span(const SpanLabel& label) = 0;
  virtual void end_span() noexcept = 0;
};

// A span that lasts as long as this. On a queue it covers the work that is put there meanwhile, at
// the time when that work runs.
class TimeSpan {
 public:
  TimeSpan(Track& track, const SpanLabel& label) : track_(track) { track.begin_span(label); }
  TimeSpan(const TimeSpan&) = delete;
  TimeSpan& operator=(const TimeSpan&) = delete;
  ~TimeSpan() { track_.end_span(); }

 private:
  Track& track_;
};

}  // namespace spillway
