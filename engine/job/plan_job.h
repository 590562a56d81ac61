#pragma once

#include "engine/job/run_job.h"
#include "engine/planning/outline.h"

namespace spillway {

// Plans the whole job as `run_job` would, and writes nothing. With no input, it plans for an
// example, and says so.
Outline plan_job(const Job& job, const DownloadObserver& on_download, bool measures_again);

}  // namespace spillway
