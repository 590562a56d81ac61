#include "kernels/cuda/tracks.h"

#include <nvtx3/nvToolsExt.h>

#include <utility>

namespace spillway::cuda {
namespace {

// A queue that only copies is never synchronized, so it is looked at once it has this many marks.
constexpr size_t kMostIdleMarks = 256;

// The number goes as the payload, so that nothing is formatted when no profiler listens.
void push_range(const SpanLabel& label) {
  nvtxEventAttributes_t range{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = label.name;
  if (label.number >= 0) {
    range.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    range.payload.llValue = label.number;
  }
  nvtxRangePushEx(&range);
}

}  // namespace

void ProfiledHostTrack::begin_span(const SpanLabel& label) {
  HostTrack::begin_span(label);
  push_range(label);
}

void ProfiledHostTrack::end_span() noexcept {
  nvtxRangePop();
  HostTrack::end_span();
}

// A span may end while an error unwinds, so CUDA's errors are dropped here. A fault is permanent,
// and the queue's next call reports it.

StreamTrack::StreamTrack(const Stream& stream, Timeline* timeline, const char* name)
    : stream_(stream) {
  if (timeline == nullptr) return;
  lane_.emplace(*timeline, name);
  last_event_ = record();
  cudaEventSynchronize(last_event_);
  last_seconds_ = timeline->seconds();
}

StreamTrack::~StreamTrack() {
  if (!lane_) return;
  collect();
  cudaEventDestroy(last_event_);
  for (const Mark& mark : marks_) cudaEventDestroy(mark.event);
  for (cudaEvent_t event : spare_events_) cudaEventDestroy(event);
}

void StreamTrack::begin_span(const SpanLabel& label) {
  if (lane_) marks_.push_back({record(), label});
  push_range(label);
}

void StreamTrack::end_span() noexcept {
  nvtxRangePop();
  if (!lane_) return;
  marks_.push_back({record()});
  if (marks_.size() >= kMostIdleMarks) collect();
}

void StreamTrack::collect() noexcept {
  for (; !marks_.empty(); marks_.pop_front()) {
    const Mark& mark = marks_.front();
    float milliseconds = 0;
    if (cudaEventElapsedTime(&milliseconds, last_event_, mark.event) != cudaSuccess) {
      cudaGetLastError();  // It is not reached yet, which a library must not take for its error.
      return;
    }
    last_seconds_ += milliseconds / 1000.0;
    spare_events_.push_back(std::exchange(last_event_, mark.event));
    mark.begins ? lane_->begin(*mark.begins, last_seconds_) : lane_->end(last_seconds_);
  }
}

cudaEvent_t StreamTrack::record() noexcept {
  cudaSetDevice(stream_.gpu.index);
  cudaEvent_t event = nullptr;
  if (spare_events_.empty()) {
    cudaEventCreate(&event);
  } else {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  cudaEventRecord(event, stream_.handle);
  return event;
}

}  // namespace spillway::cuda
