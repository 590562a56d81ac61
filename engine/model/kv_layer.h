#pragma once

#include <cstdint>

#include "kernels/ops.h"

namespace spillway {

// Where one decoder layer's keys and values are.
struct CachedLayer {
  KvLayer home;       // All its blocks, on the device or in pinned memory.
  KvLayer on_device;  // The same, or if it is in pinned memory a staging cache that layers share.
  bool on_host = false;
  Window window;
};

// What the layers in host memory have sent over the link.
struct KvTraffic {
  int64_t to_device_bytes = 0;
  int64_t to_host_bytes = 0;
};

}  // namespace spillway
