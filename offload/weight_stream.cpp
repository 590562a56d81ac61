#include "offload/weight_stream.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/log.h"
#include "kernels/link_rate.h"

namespace spillway {
namespace {

// The part of a joined step's memory that belongs to one of its units.
UnitView share_of(const UnitView& memory, const Unit& joined, const Unit& unit) {
  const int64_t first = unit.first_row - joined.first_row;
  return {memory.matrix.slice_rows(first, unit.matrix.rows),
          unit.bias ? memory.bias.slice_columns(first, unit.bias->columns) : Tensor{}};
}

}  // namespace

WeightStream::WeightStream(WeightPlan plan, int64_t most_tokens, Device& device, Queue& compute,
                           std::stop_token stop)
    : plan_(std::move(plan)),
      files_(plan_.units),
      device_(device),
      compute_(compute),
      stop_(std::move(stop)),
      turns_(plan_.sweeps()) {
  pin_what_is_allowed(most_tokens);
  if (row_reader_) device_bytes_ += row_reader_->device_bytes();
  copy_buffer_ = allocate_on_device(plan_.sweeps() * plan_.copy_buffer_bytes());
  conversion_buffer_ = allocate_on_device(plan_.conversion_buffer_bytes());
  place_steps();
  load();
  files_.check();
  files_.forget_loaded(plan_.units);
  start_streaming();
}

Buffer WeightStream::allocate_on_device(int64_t bytes) {
  device_bytes_ += bytes;
  return device_.allocate(bytes);
}

// No call tells how much may be pinned, so each refusal is followed by a try with a quarter less.
void WeightStream::pin_what_is_allowed(int64_t most_tokens) {
  const WeightPlan wanted = plan_;
  const Footprint most = wanted.footprint(most_tokens);
  int64_t bytes = most.host_bytes;
  for (;;) {
    try {
      pin(most_tokens);
      break;
    } catch (const PinningRefused&) {
      plan_ = wanted.pinning_only(bytes / 4 * 3, most_tokens);
      const Footprint less = plan_.footprint(most_tokens);
      if (less.host_bytes >= bytes || less.device_bytes > most.device_bytes) throw;
      bytes = less.host_bytes;
    }
  }
  if (bytes == most.host_bytes) return;
  notice(
      "the system would not pin {} of host memory, so the job makes do with {} and may be slower; "
      "see spillway doctor",
      format_bytes(most.host_bytes), format_bytes(bytes));
}

// All of the plan's pinned memory, or none.
void WeightStream::pin(int64_t most_tokens) {
  Buffer read_buffer = device_.allocate_pinned(plan_.sweeps() * plan_.read_buffer_bytes());
  Buffer host_tier = device_.allocate_pinned(plan_.room_in(Tier::host));
  if (const auto limits = plan_.row_reader_limits(most_tokens))
    row_reader_.emplace(*limits, device_, compute_, *host_);
  read_buffer_ = std::move(read_buffer);
  host_tier_ = std::move(host_tier);
}

void WeightStream::place_steps() {
  for (const Unit& unit : plan_.units) {
    if (unit.swept && unit.first_row == 0) turns_[unit.sweep].push_back(unit.weight);
    if (unit.first_row == 0 || unit.tier != Tier::device ||
        steps_.back().unit.tier != Tier::device) {
      steps_.push_back({unit});
      continue;
    }
    Unit& joined = steps_.back().unit;
    joined.matrix.rows += unit.matrix.rows;
    if (joined.bias) joined.bias->columns += unit.bias->columns;
  }

  const auto lay_out = [&](Tier tier, std::byte* block) {
    Arena arena(block);
    for (Step& step : steps_) {
      if (step.unit.tier != tier) continue;
      step.memory = take_unit(step.unit, plan_.form_in(tier, step.unit), arena);
    }
    return arena.bytes();
  };
  device_tier_ = allocate_on_device(lay_out(Tier::device, nullptr));
  lay_out(Tier::device, device_tier_.get());
  lay_out(Tier::host, host_tier_.get());
}

void WeightStream::load() {
  std::vector<const Unit*> units;
  for (const Unit& unit : plan_.units) {
    if (unit.tier != Tier::disk) units.push_back(&unit);
  }
  ReadAhead disk(units, buffers_of(0).read, ReadAhead::Rounds::one);
  auto step = steps_.begin();
  for (const Unit* unit : units) {
    while (step->unit.weight < unit->weight ||
           step->unit.first_row + step->unit.matrix.rows <= unit->first_row) {
      ++step;
    }
    if (stop_.stop_requested()) throw Stopped();
    const UnitView stored = disk.acquire();
    const UnitView home = share_of(step->memory, step->unit, *unit);
    if (plan_.discrete && unit->tier == Tier::device) {
      convert(copy_to_device(stored, copy_buffer_.get(), compute_), home, compute_);
      compute_.synchronize();
      traffic_at_start_.loaded_link_bytes += stored.bytes();
    } else {
      convert(stored, home, *host_);
    }
    disk.release();
  }
  traffic_at_start_.loaded_disk_bytes = disk.traffic().bytes;
}

void WeightStream::start_streaming() {
  std::vector<std::vector<Sweep::Source>> sources(plan_.sweeps());
  for (const Step& step : steps_) {
    if (step.unit.swept && step.unit.tier != Tier::device)
      sources[step.unit.sweep].push_back({&step.unit, step.memory});
  }
  if (plan_.discrete) {
    link_bytes_per_second_ = measure_link_bytes_per_second(
        compute_, copy_buffer_.get(), read_buffer_.get(), plan_.read_buffer_bytes());
  }
  for (int sweep = 0; sweep < plan_.sweeps(); ++sweep) {
    sweeps_.emplace_back(sources[sweep], buffers_of(sweep), device_, compute_);
  }
  if (plan_.bytes_in(Tier::disk) == 0) read_buffer_.reset();
}

void WeightStream::use(int weight, const std::function<void(const WeightPart&)>& work) {
  const std::span<const Step> steps = steps_of(weight);
  Sweep& sweep = sweeps_[steps.front().unit.sweep];
  std::deque<int>& turns = turns_[steps.front().unit.sweep];
  if (weight != turns.front())
    fail("internal error: weight {} is used in place of {}", weight, turns.front());
  turns.pop_front();
  turns.push_back(weight);

  for (const auto& [unit, memory] : steps) {
    if (stop_.stop_requested()) throw Stopped();
    if (unit.tier == Tier::device) {
      work({memory.matrix, memory.bias, unit.first_row});
    } else if (const UnitView view = sweep.acquire(); plan_.arrives_unready(unit)) {
      Arena arena(conversion_buffer_.get());
      const UnitView ready = take_unit(unit, {plan_.dtype}, arena);
      convert(view, ready, compute_);
      sweep.release();
      work({ready.matrix, ready.bias, unit.first_row});
    } else {
      work({view.matrix, view.bias, unit.first_row});
      sweep.release();
    }
  }
}

void WeightStream::gather(int weight, const Lookup& lookup) {
  std::vector<const Unit*> on_disk;
  for (const Step& step : steps_of(weight)) {
    if (step.unit.tier == Tier::disk) {
      on_disk.push_back(&step.unit);
    } else {
      compute_.run(Gather{step.memory.matrix, step.unit.first_row, lookup.indices, lookup.out,
                          lookup.accumulate});
    }
  }
  if (!on_disk.empty())
    row_reader_->gather(on_disk, lookup.host_indices, lookup.out, lookup.accumulate);
}

Traffic WeightStream::traffic() const {
  Traffic traffic = traffic_at_start_;
  if (row_reader_) traffic.disk_bytes += row_reader_->bytes_read();
  for (const Sweep& sweep : sweeps_) {
    const DiskTraffic disk = sweep.disk_traffic();
    traffic.disk_bytes += disk.bytes;
    traffic.disk_busy_seconds += disk.busy_seconds;
    traffic.link_bytes += sweep.bytes_copied();
  }
  if (plan_.discrete)
    traffic.link_busy_seconds = static_cast<double>(traffic.link_bytes) / link_bytes_per_second_;
  return traffic;
}

std::span<const WeightStream::Step> WeightStream::steps_of(int weight) const {
  return std::ranges::equal_range(steps_, weight, {},
                                  [](const Step& step) { return step.unit.weight; });
}

Sweep::Buffers WeightStream::buffers_of(int sweep) const {
  const auto share = [&](const Buffer& buffer, int64_t bytes) {
    return std::span(buffer.get() + sweep * bytes, bytes);
  };
  return {share(read_buffer_, plan_.read_buffer_bytes()),
          share(copy_buffer_, plan_.copy_buffer_bytes())};
}

}  // namespace spillway
