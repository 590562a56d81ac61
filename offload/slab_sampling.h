#pragma once

#include <span>

#include "offload/manifest.h"

namespace spillway {

// Sets each weight's kept_slab_bytes from a few of its slabs, so that a plan knows compressed sizes
// before anything is loaded. It reads nothing of a weight that is stored compressed.
void sample_slab_sizes(std::span<Weight> weights);

}  // namespace spillway
