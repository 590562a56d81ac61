#pragma once

#include "cli/doctor_checks.h"

namespace spillway {

// The job's weights.cache_dirs, and whether staging would pay. `model_folder` is absent if the
// model is not on this machine. Stages nothing.
std::vector<Finding> examine_staging(const EngineSettings& settings,
                                     const std::optional<std::filesystem::path>& model_folder);

}  // namespace spillway
