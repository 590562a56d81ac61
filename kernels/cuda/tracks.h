#pragma once

// Spans on a GPU. Each is also an NVTX range, on the thread that begins it.

#include <deque>
#include <optional>
#include <vector>

#include "base/timeline.h"
#include "kernels/cuda/stream.h"

namespace spillway::cuda {

class ProfiledHostTrack final : public HostTrack {
 public:
  using HostTrack::HostTrack;

  void begin_span(const SpanLabel& label) override;
  void end_span() noexcept override;
};

// Takes the times of a stream's spans from events in it, and never waits for them.
class StreamTrack final : public Track {
 public:
  // The stream is idle, and outlives this. `timeline` may be null.
  StreamTrack(const Stream& stream, Timeline* timeline, const char* name);
  StreamTrack(const StreamTrack&) = delete;
  StreamTrack& operator=(const StreamTrack&) = delete;
  ~StreamTrack() override;

  void begin_span(const SpanLabel& label) override;
  void end_span() noexcept override;

  // Hands the timeline what the stream has reached. Its GPU is current.
  void collect() noexcept;

 private:
  struct Mark {
    cudaEvent_t event = nullptr;
    std::optional<SpanLabel> begins;  // Or else it ends a span.
  };

  cudaEvent_t record() noexcept;

  const Stream& stream_;
  std::optional<Timeline::Lane> lane_;
  // CUDA gives intervals as floats, which only short ones fill exactly. So each mark is timed from
  // the one before it.
  cudaEvent_t last_event_ = nullptr;
  double last_seconds_ = 0;
  std::deque<Mark> marks_;
  std::vector<cudaEvent_t> spare_events_;
};

}  // namespace spillway::cuda
