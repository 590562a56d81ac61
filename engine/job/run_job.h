#pragma once

#include <cmath>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>

#include "engine/job/job.h"
#include "engine/job/shard.h"
#include "engine/report.h"
#include "io/hub/hub.h"

namespace spillway {

struct JobProgress {
  int64_t rows = 0;
  int64_t finished_rows = 0;
  double share = 0;  // Of the rows, with unfinished ones counted in part.
  int64_t generated_tokens = 0;
};

struct RunOptions {
  bool overwrite = false;  // Start again, whatever is at the output.
  bool retry_errors = false;
  std::optional<Shard> shard;
  double save_seconds = 60;  // Between saves of the unfinished rows.
  std::stop_token stop;
  DownloadObserver on_download;
  std::function<void(const JobProgress&)> on_progress;  // Before the first pass and after each.
  double most_seconds = INFINITY;  // Then the run stops, with a report but no output.
};

// The folder that `model` names, downloaded first if it is a hub name.
std::filesystem::path find_model(const std::string& model, const DownloadObserver& on_download);

// Null if the job uses none.
std::unique_ptr<Model> open_draft(const Job& job, const DownloadObserver& on_download);

// The job's output, or its shard's.
std::filesystem::path output_path(const Job& job, const RunOptions& options);

// Runs what is left of a batch job, and writes its output and its report. Throws Stopped, once the
// journal holds what was done.
Report run_job(const Job& job, const RunOptions& options);

}  // namespace spillway
