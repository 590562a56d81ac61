#pragma once

// Checks, made before any work, that a job's files can be used and that nothing would be lost.

#include <filesystem>

#include "engine/job/run_job.h"

namespace spillway {

// Each shard has its own. Empty if the job wants none.
std::filesystem::path timeline_path(const Job& job, const RunOptions& options);

// Throws UsageError.
void check_paths(const Job& job, const RunOptions& options);

// A report replaces an earlier report freely, anything else only with `overwrite`, and the job's
// own files never.
void check_report_path(const std::filesystem::path& report, const Job& job, bool overwrite);

}  // namespace spillway
