#pragma once

#include "engine/job/job_input.h"
#include "engine/job/journal.h"
#include "engine/job/row_codec.h"
#include "engine/job/row_order.h"
#include "engine/planning/workload.h"

namespace spillway {

// The rows that are left to do, read and checked before any weight, so that the planner knows the
// job. They wait on disk.
struct Survey {
  Survey(const JobInput& input, const RowCodec& codec, Journal& journal, const Job& job,
         const std::filesystem::path& temporary_folder);

  RecordFile waiting;  // Packed rows, tagged with their records' digests.
  RowOrder order;
  Workload workload;
  int64_t rows = 0;  // Finished ones too.
};

}  // namespace spillway
