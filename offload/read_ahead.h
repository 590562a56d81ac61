#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "io/direct_reader.h"
#include "kernels/device.h"
#include "offload/ring.h"
#include "offload/traffic.h"
#include "offload/unit_view.h"

namespace spillway {

// Reads units in order on a thread of its own, as far ahead of their one consumer as a buffer
// allows.
class ReadAhead {
 public:
  enum class Rounds { one, endless };

  // `buffer` is page-aligned and holds the largest unit's windows. It outlives this.
  ReadAhead(std::vector<Unit> units, std::span<std::byte> buffer, Rounds rounds, Device& device);

  // Blocks until the next unit has been read, or throws what stopped the reader.
  UnitView acquire();
  // Gives back the unit that was last acquired.
  void release();

  Traffic traffic() const;

 private:
  const Unit& unit_of(int64_t ticket) const { return units_[ticket % units_.size()]; }
  bool submit_next(DirectReader& reader);
  void read(const std::stop_token& stop);

  const std::vector<Unit> units_;
  const std::span<std::byte> buffer_;
  const Rounds rounds_;
  const std::unique_ptr<Track> track_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Ring ring_;
  std::deque<std::byte*> windows_;  // Of the units in the ring.
  // Tickets count units from the start, over all rounds: released_ <= completed_ <= submitted_.
  int64_t submitted_ = 0;
  int64_t completed_ = 0;
  int64_t released_ = 0;
  Traffic traffic_;
  std::exception_ptr failure_;

  std::jthread thread_;
};

}  // namespace spillway
