#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "kernels/device.h"
#include "offload/read_ahead.h"

namespace spillway {

// Copies a unit from pinned memory to `room` on the device, aligned but otherwise unchanged.
UnitView copy_to_device(const UnitView& from, std::byte* room, Queue& queue);

// Copies units over the link in order, round after round, as far ahead of the compute queue as a
// device buffer allows. A thread of its own feeds the copy queue, so copies go on while the host
// is busy between passes. Events order the two queues; the host waits for no compute.
class CopyAhead {
 public:
  // Each of `units` is in pinned memory, or is the next one from `disk`. `buffer` holds the
  // largest.
  CopyAhead(Device& device, Queue& compute, std::span<const PlacedUnit> units, ReadAhead* disk,
            std::span<std::byte> buffer);

  // The next unit, which work put on the compute queue from now on may use.
  UnitView acquire();
  // Lets the unit be overwritten after the work that is now on the compute queue.
  void release();

  int64_t bytes_copied() const;

 private:
  struct Shipment {
    int weight = 0;
    UnitView pinned;
    std::unique_ptr<Event> arrived;
    std::unique_ptr<Event> used;
  };

  const Shipment& shipment_of(int64_t ticket) const {
    return shipments_[ticket % shipments_.size()];
  }
  std::byte* make_room(int64_t ticket, int64_t bytes, const std::stop_token& stop);
  void copy(const std::stop_token& stop);

  Queue& compute_;
  ReadAhead* disk_;
  std::span<std::byte> buffer_;
  std::vector<Shipment> shipments_;
  std::unique_ptr<Queue> link_;
  Ring ring_;

  // An event that was never recorded counts as reached, so each side learns through these that the
  // other has issued its record before it waits on it.
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<UnitView> issued_;
  int64_t released_ = 0;
  int64_t bytes_copied_ = 0;
  std::exception_ptr failure_;

  std::jthread thread_;
};

}  // namespace spillway
