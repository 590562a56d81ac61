#include "engine/planning/planner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/byte_size.h"
#include "engine/runner.h"

namespace spillway {
namespace {

// The sizes that keep a kind of device busy.
struct Appetite {
  int64_t unit_bytes;       // Makes the cost of starting a copy or a product negligible.
  int64_t least_tokens;     // Makes products run at their full rate.
  int64_t resident_tokens;  // With the weights on the device, a larger pass gains nothing.
  int64_t streamed_tokens;  // Hides even a slow disk behind the compute.
  int64_t sequences;
  // The CPU reads units where the disk left them, and the disk is slower to write over memory that
  // is still in the processor's cache. So there the ring should be several times that cache.
  int units_ahead;
};
constexpr Appetite kCpu{16 * kMiB, 2048, 2048, 4096, 1024, 16};
constexpr Appetite kGpu{128 * kMiB, 8192, 16'384, 65'536, 4096, 4};

constexpr int64_t kLeastUnitBytes = 16 * kKiB;
constexpr int kLeastUnitsAhead = 4;
// Keeping every weight is worth it while it leaves room for this many requests.
constexpr int64_t kLeastResidentRequests = 16;
// The scheduler's and the decoders' own records, and their copies when they are saved.
constexpr int64_t kHostBytesPerSequence = 2 * kKiB;
constexpr int64_t kHostBytesPerToken = 128;
constexpr int64_t kHostBytesPerListedToken = 128;
constexpr int64_t kHostBytesPerConstraintToken = 96;

// The largest share from 0 to 1 that passes a test, which every smaller one passes too.
template <typename Test>
double largest_share(const Test& passes) {
  if (passes(1)) return 1;
  double share = 0;
  for (int bit = 1; bit <= 16; ++bit) {
    if (passes(share + std::ldexp(1, -bit))) share += std::ldexp(1, -bit);
  }
  return share;
}

class Planner {
 public:
  Planner(const Model& model, const EngineSettings& settings, const Workload& workload,
          const Device& device, const Budget& budget)
      : model_(model),
        workload_(workload),
        tuning_(settings.tuning),
        device_(device),
        budget_(budget),
        dtype_(choose_dtype(model, settings, device.info())) {}

  // Every weight in one tier. `demand` is the setting that asked for it.
  Plan place_all(Tier tier, std::string_view demand) const {
    const WeightPlan weights =
        cut_to_fit(tier == Tier::host && !discrete_ ? Tier::device : tier, demand);
    return {weights, largest_batch(weights, weights.units.front().tier == Tier::device)};
  }

  // While the link is the limit, throughput is live sequences over streamed bytes. If the weights
  // cannot all stay, a byte of KV cache adds more to that than a byte of weights, so the batch goes
  // first and the weights get the rest.
  Plan place_automatically() const {
    const WeightPlan resident = cut(Tier::device, wanted_unit_bytes(), 2);
    if (fits(resident, batch_of(kLeastResidentRequests, kLeastResidentRequests))) {
      return {resident, largest_batch(resident, true)};
    }
    WeightPlan weights = cut_to_fit(Tier::disk, "");
    const BatchLimits batch = largest_batch(weights, false);
    const Footprint spare = budget_.spare(need(weights, batch));
    weights.keep(Tier::device, spare.device_bytes);
    if (discrete_) weights.keep(Tier::host, spare.host_bytes);
    return {weights, batch};
  }

 private:
  Footprint need(const WeightPlan& weights, const BatchLimits& batch) const {
    // Branches share blocks, but each has a record of its own.
    const int64_t tokens = kBlockTokens * std::min(batch.block_table_size(),
                                                   batch.sequences * workload_.largest_kv_blocks);
    // As many requests may be waiting as running.
    const int64_t records =
        2 * batch.sequences *
            (kHostBytesPerSequence + workload_.constraint_tokens * kHostBytesPerConstraintToken) +
        batch.tokens * kHostBytesPerToken +
        tokens * (kHostBytesPerToken + batch.extras.top_logprobs * kHostBytesPerListedToken) +
        model_.spec().vocabulary * int64_t{sizeof(int32_t)};
    return weights.footprint(most_rows_looked_up(model_.spec(), batch)) +
           Runner::footprint(model_.spec(), dtype_, batch, device_) +
           Footprint{.host_bytes = records};
  }

  bool fits(const WeightPlan& weights, const BatchLimits& batch) const {
    return budget_.fits(need(weights, batch));
  }

  WeightPlan cut(Tier tier, int64_t unit_bytes, int units_ahead) const {
    WeightPlan plan{cut_into_units(model_.weights().list, unit_bytes), dtype_, discrete_,
                    units_ahead, tuning_.compress.value_or(false)};
    for (Unit& unit : plan.units) unit.tier = tier;
    return plan;
  }

  int64_t model_fraction(int64_t parts) const {
    int64_t bytes = 0;
    for (const Weight& weight : model_.weights().list) bytes += weight.matrix.extent.bytes;
    const auto power_of_two = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes / parts));
    return std::clamp(power_of_two, kLeastUnitBytes, appetite_.unit_bytes);
  }

  int64_t wanted_unit_bytes() const { return model_fraction(64); }

  // The largest units whose buffers take no more than a quarter of the memory that is to spare,
  // and more of them within a fifth.
  WeightPlan cut_to_fit(Tier tier, std::string_view demand) const {
    const int64_t least_unit_bytes = model_fraction(2048);
    WeightPlan least = cut(tier, least_unit_bytes, 2);
    const Footprint floor = need(least, least_batch());
    if (!budget_.fits(floor)) refuse(least, floor, demand);

    const Footprint spare = budget_.spare(floor);
    const auto takes_at_most = [&](const WeightPlan& plan, double share) {
      const Footprint left = budget_.spare(need(plan, least_batch()));
      return left.device_bytes >= spare.device_bytes * (1 - share) &&
             left.host_bytes >= spare.host_bytes * (1 - share);
    };
    for (int64_t bytes = wanted_unit_bytes(); bytes >= least_unit_bytes; bytes /= 2) {
      WeightPlan plan =
          cut(tier, bytes, tier == Tier::disk ? appetite_.units_ahead : kLeastUnitsAhead);
      while (plan.units_ahead > kLeastUnitsAhead && !takes_at_most(plan, 1.0 / 5))
        --plan.units_ahead;
      if (takes_at_most(plan, 1.0 / 4)) return plan;
    }
    return least;
  }

  [[noreturn]] void refuse(const WeightPlan& weights, Footprint floor,
                           std::string_view demand) const {
    const int64_t kept = weights.bytes_in(Tier::device) + weights.bytes_in(Tier::host);
    const std::string largest =
        workload_.largest_name.empty()
            ? ""
            : fmt::format(", in which {} needs a KV cache of {} tokens", workload_.largest_name,
                          workload_.largest_kv_blocks * kBlockTokens);
    if (kept == 0) fail("not enough memory for this job{}: {}", largest, budget_.explain(floor));
    fail(
        "{} keeps all {} of weights in memory, but {}. With mode: throughput and "
        "weights.placement: auto, what does not fit is streamed",
        demand, format_bytes(kept), budget_.explain(floor));
  }

  // Room for this many of the job's average requests at their longest, or for more that stop early,
  // and always for its largest.
  BatchLimits batch_of(int64_t requests, int64_t tokens) const {
    const int64_t all = std::max<int64_t>(workload_.requests, 1);
    const int64_t blocks =
        ceil_div(workload_.kv_blocks * std::clamp<int64_t>(requests, 1, all), all);
    const double share =
        static_cast<double>(blocks) / std::max<int64_t>(workload_.likely_kv_blocks, 1);
    const int64_t wanted = std::min<int64_t>(
        {std::llround(share * workload_.sequences), workload_.sequences, appetite_.sequences});
    const int64_t sequences = std::max<int64_t>(wanted, workload_.extras.branches);
    const int64_t most_tokens = workload_.kv_blocks * kBlockTokens;
    return {
        .tokens = std::max({std::min(tokens, most_tokens), sequences, workload_.longest_source}),
        .sequences = sequences,
        .kv_blocks = std::max(blocks, workload_.largest_kv_blocks),
        .extras = workload_.extras,
        .host_kv = {tuning_.host_kv_layers.value_or(0),
                    tuning_.host_attention.value_or(HostAttention::on_gpu)}};
  }

  BatchLimits least_batch() const { return batch_of(1, kBlockTokens); }

  // The batch past which this job gains nothing, scaled down until it fits.
  BatchLimits largest_batch(const WeightPlan& weights, bool resident) const {
    // What a live sequence adds to a pass on average: its new token, and its share of new prompts.
    const double tokens_each = 1 + static_cast<double>(workload_.prompt_tokens) /
                                       std::max<int64_t>(workload_.likely_new_tokens, 1);
    const auto most_tokens =
        static_cast<double>(resident ? appetite_.resident_tokens : appetite_.streamed_tokens);
    const double sequences = std::min<double>(std::min(workload_.sequences, appetite_.sequences),
                                              std::ceil(most_tokens / tokens_each) + 1);
    const double requests =
        sequences * workload_.requests / std::max<int64_t>(workload_.sequences, 1);
    // Twice the average, so that the batch fills up quickly.
    const double tokens =
        std::clamp<double>(2 * sequences * tokens_each, appetite_.least_tokens, most_tokens);

    // Rows may stop far short of their limit, and then prompts are most of the work. So room for
    // them comes first, up to an eighth of the memory.
    const auto least_tokens = [&](double share) {
      return std::max<int64_t>(std::llround(share * appetite_.least_tokens), kBlockTokens);
    };
    const int64_t spare = budget_.spare(need(weights, least_batch())).device_bytes;
    const int64_t floor = least_tokens(largest_share([&](double share) {
      const Footprint left = budget_.spare(need(weights, batch_of(1, least_tokens(share))));
      return left.host_bytes >= 0 && left.device_bytes >= spare / 8 * 7;
    }));

    const auto scaled = [&](double share) {
      return batch_of(std::llround(share * requests),
                      std::max<int64_t>(std::llround(share * tokens), floor));
    };
    return scaled(largest_share([&](double share) { return fits(weights, scaled(share)); }));
  }

  const Model& model_;
  const Workload& workload_;
  const Tuning& tuning_;
  const Device& device_;
  const Budget& budget_;
  const DType dtype_;
  const bool discrete_ = device_.info().discrete();
  const Appetite& appetite_ = discrete_ ? kGpu : kCpu;
};

}  // namespace

DType choose_dtype(const Model& model, const EngineSettings& settings, const DeviceInfo& device) {
  const DType dtype = settings.dtype.value_or(model.weights().main_dtype());
  if (!settings.dtype && dtype == DType::fp16 && model.spec().overflows_fp16) return DType::fp32;
  if (dtype != DType::bf16 || device.computes_bf16) return dtype;
  if (settings.dtype)
    fail("{} cannot compute in bf16; set dtype to auto, fp16 or fp32", device.name);
  return DType::fp32;  // A model made for bf16 may overflow fp16.
}

Plan make_plan(const Model& model, const EngineSettings& settings, const Workload& workload,
               const Device& device, const Budget& budget) {
  const Planner planner(model, settings, workload, device, budget);
  if (settings.mode == Mode::latency) {
    if (settings.placement == Tier::disk ||
        (settings.placement == Tier::host && device.info().discrete())) {
      fail<UsageError>(
          "mode: latency keeps the weights on the device; set weights.placement to auto");
    }
    return planner.place_all(Tier::device, "mode: latency");
  }
  if (settings.placement) return planner.place_all(*settings.placement, "this weights.placement");
  return planner.place_automatically();
}

}  // namespace spillway
