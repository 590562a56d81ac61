#pragma once

#include <cstdint>

namespace spillway {

// What has been moved while loading, and since.
struct Traffic {
  int64_t loaded_disk_bytes = 0;
  int64_t loaded_link_bytes = 0;
  int64_t disk_bytes = 0;
  int64_t link_bytes = 0;
  double disk_busy_seconds = 0;  // For how long reads were in flight.
  double link_busy_seconds = 0;  // At the rate that the link was measured to have at the start.

  // Adds what another has moved since loading.
  void add(const Traffic& other) {
    disk_bytes += other.disk_bytes;
    link_bytes += other.link_bytes;
    disk_busy_seconds += other.disk_busy_seconds;
  }
};

}  // namespace spillway
