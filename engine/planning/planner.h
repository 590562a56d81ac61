#pragma once

#include "engine/planning/divider.h"
#include "engine/planning/forecast.h"

namespace spillway {

// Divides the budget among weights, stream buffers, KV cache and activations, in the way that is
// forecast to finish the job soonest. Throws Error, with the smallest budget that would do, if the
// job cannot run.
Plan make_plan(const Task& task, const Device& device, const Budget& budget, Rates& rates);

}  // namespace spillway
