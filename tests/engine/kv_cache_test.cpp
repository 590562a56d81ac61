// Holds layers in host memory to the results of those on the GPU, in passes made by hand.

#include "engine/model/kv_cache.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/support/devices.h"

namespace spillway {
namespace {

constexpr int kLayers = 4;
constexpr int kWindowedLayer = 1;
constexpr int64_t kWidth = 128;  // Of queries, keys and values alike.
constexpr int64_t kRowBytes = kWidth * sizeof(float);
constexpr int64_t kBlockBytes = 2 * kRowBytes * kBlockTokens;
static_assert(KvStream::kBridgedBytes == 8 * kBlockBytes);

// The positions from `first` up to `end` of a sequence.
struct Piece {
  std::vector<int32_t> blocks;
  int32_t first = 0;
  int32_t end = 0;
};

Batch batch_of(const std::vector<Piece>& pieces) {
  Batch batch;
  TokenBatch& own = batch.decoder;
  for (const auto& [blocks, first, end] : pieces) {
    own.chunks.push_back({static_cast<int32_t>(own.slots.size()), end - first, end,
                          static_cast<int32_t>(batch.block_table.size())});
    batch.block_table.insert(batch.block_table.end(), blocks.begin(), blocks.end());
    for (int32_t position = first; position < end; ++position)
      own.slots.push_back(blocks[position / kBlockTokens] * kBlockTokens + position % kBlockTokens);
  }
  own.tokens.resize(own.slots.size());
  return batch;
}

ModelSpec make_spec() {
  ModelSpec spec{.positions = Alibi{}};
  spec.decoder.layers.assign(kLayers, {{.query_heads = 2, .kv_heads = 2, .head_size = 64}});
  spec.decoder.layers[kWindowedLayer].attention.window.before = 3;
  return spec;
}

// A cache that is fed seeded random queries, keys and values.
class Rig {
 public:
  Rig(Device& device, HostKv host_kv)
      : limits_{.tokens = 32, .sequences = 8, .kv_blocks = 64, .host_kv = host_kv},
        arrays_(device, spec_, limits_),
        queue_(device.make_queue({})),
        cache_(spec_, DType::fp32, limits_, device, *queue_) {}

  void copy(const std::vector<BlockCopy>& copies) {
    arrays_->copies.send(copies, *queue_);
    cache_.copy_blocks(arrays_->copies);
    queue_->synchronize();
  }

  // Also overwrites the memory that is freed, whose size it returns.
  int64_t shrink(int64_t blocks) {
    int64_t bytes = 0;
    for (const std::span<std::byte> piece : cache_.shrink(blocks)) {
      for (size_t offset = 0; offset < piece.size(); offset += kBlockBytes)
        queue_->copy(piece.data() + offset, arrays_->heads.data, kBlockBytes);
      bytes += std::ssize(piece);
    }
    queue_->synchronize();
    return bytes;
  }

  void run(const std::vector<Piece>& pieces) {
    auto& [inputs, copies, heads, out] = *arrays_;
    std::generate(heads.row<float>(0), heads.row<float>(heads.rows),
                  [&] { return std::normal_distribution<float>()(random_); });
    const KvTraffic before = cache_.traffic();
    inputs.send(batch_of(pieces), *queue_);
    cache_.start_decoder(inputs);
    const int64_t rows = inputs.tokens.count();
    for (int layer = 0; layer < kLayers; ++layer) {
      const auto part = [&](int64_t index) {
        return heads.slice_rows(layer * rows, rows).slice_columns(index * kWidth, kWidth);
      };
      const KvLayer& cache = cache_.for_ops(Stack::decoder, layer);
      cache_.attend(Stack::decoder, layer,
                    {part(0), part(1), part(2), {}, inputs.slots.on_device(), cache},
                    {.queries = part(0),
                     .cache = cache,
                     .scale = 0.125,
                     .host_chunks = inputs.chunks.on_host(),
                     .chunks = inputs.chunks.on_device(),
                     .block_table = inputs.block_table.on_device(),
                     .out = out.slice_rows(layer * rows, rows),
                     .window = spec_.decoder.layers[layer].attention.window,
                     .slopes = inputs.slopes.on_device()});
    }
    queue_->synchronize();
    results.insert(results.end(), out.row<float>(0), out.row<float>(kLayers * rows));
    to_device_bytes.push_back(cache_.traffic().to_device_bytes - before.to_device_bytes);
    to_host_bytes.push_back(cache_.traffic().to_host_bytes - before.to_host_bytes);
  }

  std::vector<float> results;
  std::vector<int64_t> to_device_bytes, to_host_bytes;  // Of each pass.

 private:
  struct Arrays {
    Arrays(const ModelSpec& spec, const BatchLimits& limits, Arena& device, Arena& pinned)
        : inputs(spec, Stack::decoder, limits, device, pinned),
          copies(limits.chunks(), device, pinned),
          heads(pinned.take_tensor(DType::fp32, kLayers * limits.tokens, 3 * kWidth)),
          out(pinned.take_tensor(DType::fp32, kLayers * limits.tokens, kWidth)) {}

    StackInputs inputs;
    Upload<BlockCopy> copies;
    Tensor heads, out;
  };

  ModelSpec spec_ = make_spec();
  BatchLimits limits_;
  std::mt19937 random_{1};
  Allocated<Arrays> arrays_;
  std::unique_ptr<Queue> queue_;
  KvCache cache_;
};

// Returns the bytes that were freed before the last pass.
int64_t run_passes(Rig& rig) {
  // The second chunk reads block 0, which the third is the first to write.
  rig.run({{{40}, 0, 1}, {{0, 20}, 16, 20}, {{0, 1}, 0, 21}, {{60}, 0, 3}});
  // Two guesses go on from the same tokens, each in its own copy of the last block.
  rig.copy({{1, 2}});
  rig.run({{{0, 20}, 20, 21}, {{0, 1}, 21, 24}, {{0, 2}, 21, 24}, {{11}, 0, 16}});
  // Blocks 3 to 10 are a gap to bridge, and block 12 has nothing yet.
  rig.run({{{0, 2}, 24, 25}, {{11, 12}, 16, 17}});
  rig.copy({{20, 3}, {40, 4}, {60, 5}});
  const int64_t freed_bytes = rig.shrink(13);
  rig.run({{{0, 3}, 21, 22}, {{4}, 1, 2}, {{5}, 3, 4}, {{11, 12}, 17, 19}});
  return freed_bytes;
}

using KvCacheTest = DeviceTest;

TEST_P(KvCacheTest, LayersOnTheHostGiveTheSameResults) {
  Rig plain(*device, {});
  EXPECT_EQ(run_passes(plain), kBlockBytes * (64 - 13) * kLayers);
  for (const HostAttention attention : {HostAttention::on_gpu, HostAttention::on_cpu}) {
    for (const int layers : {1, 3}) {
      Rig rig(*device, {layers, attention});
      run_passes(rig);
      EXPECT_THAT(rig.results, testing::Pointwise(testing::FloatNear(1e-5F), plain.results));
    }
  }
}

TEST_P(KvCacheTest, EachBlockThatIsNeededCrossesOnce) {
  Rig rig(*device, {2, HostAttention::on_gpu});  // The windowed layer, and the last.
  EXPECT_EQ(run_passes(rig), kBlockBytes * (64 - 13) * (2 + KvStream::kStagingCaches));
  EXPECT_THAT(rig.to_device_bytes,
              testing::ElementsAre(0, (3 + 4) * kBlockBytes, (10 + 12) * kBlockBytes,
                                   (10 + 13) * kBlockBytes));
  constexpr int64_t kTokenBytes = kRowBytes * 2 * 2;
  EXPECT_THAT(rig.to_host_bytes, testing::ElementsAre(29 * kTokenBytes, 23 * kTokenBytes,
                                                      2 * kTokenBytes, 5 * kTokenBytes));
}

TEST_P(KvCacheTest, OnlyRowsCrossForTheCpu) {
  Rig rig(*device, {1, HostAttention::on_cpu});
  run_passes(rig);
  EXPECT_THAT(rig.to_device_bytes,
              testing::ElementsAre(5 * kRowBytes, 7 * kRowBytes, 2 * kRowBytes, 5 * kRowBytes));
  EXPECT_THAT(rig.to_host_bytes,
              testing::ElementsAre((5 + 2 * 29) * kRowBytes, (7 + 2 * 23) * kRowBytes,
                                   (2 + 2 * 2) * kRowBytes, (5 + 2 * 5) * kRowBytes));
}

INSTANTIATE_TEST_SUITE_P(Cuda, KvCacheTest, testing::Values(DeviceKind::cuda));

TEST(KvCacheOnTheCpu, HasNoLayersApart) {
  const BatchLimits limits{.tokens = 32, .kv_blocks = 64, .host_kv = {kLayers}};
  const Footprint footprint = KvCache::footprint(make_spec(), DType::fp32, limits, *open_cpu());
  EXPECT_EQ(footprint.device_bytes, kBlockBytes * 64 * kLayers);
  EXPECT_EQ(footprint.host_bytes, 0);
}

}  // namespace
}  // namespace spillway
