#include "engine/job/row_pump.h"

#include <algorithm>

namespace spillway {

void RowPump::run() {
  const Stopwatch running;
  try {
    show_progress();
    for (feed(); !engine_.idle() && running.seconds() < options_.most_seconds; feed()) {
      pass();
      show_progress();
    }
  } catch (const Stopped&) {
    save_unfinished();
    throw;
  }
}

void RowPump::feed() {
  for (; next_ < survey_.order.size() && engine_.wants_more(); ++next_) {
    if (options_.stop.stop_requested()) throw Stopped();
    const int64_t number = survey_.order.at(next_);
    const Row row = Row::unpack(survey_.waiting.get(number));
    if (row.failed()) {
      finish(number, RowCodec::write_error(row));
      continue;
    }
    const JournalEntry saved = journal_.get(number);
    engine_.submit(number, codec_.request(row),
                   saved.kind == JournalEntry::state ? parse_json(saved.json) : Json());
  }
  journal_.flush();
}

void RowPump::pass() {
  const Stopwatch passing;
  for (const Completion& completion : engine_.step()) {
    finish(completion.id,
           codec_.write(Row::unpack(survey_.waiting.get(completion.id)), completion));
  }
  journal_.flush();
  // The next chance comes a pass later, which may be too late.
  if (since_save_.seconds() + passing.seconds() >= options_.save_seconds) save_unfinished();
}

void RowPump::finish(int64_t number, OutputLine line) {
  line.text.pop_back();
  journal_.put(number, {line.is_error ? JournalEntry::error : JournalEntry::result,
                        survey_.waiting.find(number).tag, std::move(line.text)});
}

void RowPump::save_unfinished() {
  if (!journal_.is_durable()) return;
  for (const auto& [number, state] : engine_.unfinished()) {
    journal_.put(number, {JournalEntry::state, survey_.waiting.find(number).tag, dump_json(state)});
  }
  journal_.checkpoint();
  since_save_ = {};
}

void RowPump::show_progress() const {
  if (!options_.on_progress) return;
  const int64_t finished = journal_.finished_rows();
  const double share = (static_cast<double>(finished) + engine_.unfinished_share()) /
                       static_cast<double>(std::max<int64_t>(survey_.rows, 1));
  options_.on_progress({survey_.rows, finished, share, engine_.progress().generated_tokens});
}

}  // namespace spillway
