#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace spillway {

std::vector<std::string_view> workload_names();

// A workload's rows as a list: seeded token ids, decoded greedily with end tokens ignored.
Json workload_rows(std::string_view name, int64_t vocabulary);

}  // namespace spillway
