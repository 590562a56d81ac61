#include "engine/job/survey.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/host_memory.h"

namespace spillway {
namespace {

// The same bytes can give other rows, since the file's name has a say in its format. Only the limit
// on a record's length, which follows the memory, may differ between runs.
void check_same_row(const JournalEntry& saved, const InputRecord& record) {
  if (saved.kind == JournalEntry::none || saved.kind == JournalEntry::error) return;
  if (record.fault_code == "line_too_long" || saved.input_digest == digest(record)) return;
  fail<UsageError>(
      "line {} of the input is not read as it was when the job began; give the file its old name, "
      "or pass --overwrite to start again",
      record.line);
}

// For putting rows in order. It is given back before the engine starts.
int64_t window_bytes(const Job& job) {
  return std::min(job.engine.host_bytes.value_or(available_host_bytes()) / 32, 64 * kMiB);
}

}  // namespace

Survey::Survey(const JobInput& input, const RowCodec& codec, Journal& journal, const Job& job,
               const std::filesystem::path& temporary_folder)
    : waiting(temporary_folder), order(window_bytes(job), temporary_folder) {
  // The most memory that a byte of a packed row takes while the row is submitted or answered.
  constexpr int64_t kRowExpansion = 24;
  rows = input.for_each([&](int64_t number, const InputRecord& record) {
    check_same_row(journal.get(number), record);
    if (journal.is_finished(number)) return;
    const Row row = codec.read(record);
    const std::string packed = row.pack();
    waiting.put(number, packed, digest(record));
    const int64_t largest_before = workload.largest_kv_blocks;
    if (row.failed()) {
      order.add(number);
    } else {
      const Request request = codec.request(row);
      workload.add(request);
      order.add(number, request);
    }
    if (workload.largest_kv_blocks > largest_before)
      workload.largest_name = fmt::format("the row on line {}", row.line);
    workload.front_end_bytes =
        std::max(workload.front_end_bytes, kRowExpansion * std::ssize(packed));
  });
  order.close();
  if (journal.rows() > rows) {
    fail<UsageError>("the journal has more rows than the input; pass --overwrite to start again");
  }
}

}  // namespace spillway
