#include "kernels/compression.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>
#include <vector>

#include "tests/kernels/cpu_targets.h"
#include "tests/support/devices.h"

namespace spillway {
namespace {

using Bytes = std::vector<uint8_t>;

enum class Values { bell, sparse, constant, every_pattern };

struct Matrix {
  Matrix(int64_t rows, int64_t columns, Values values = Values::bell)
      : rows(rows), columns(columns), elements(rows * columns) {
    std::mt19937 random(rows * columns);
    std::normal_distribution<float> bell(0, 0.02F);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const float scaled = bell(random) * static_cast<float>(1 + i / columns % 7);
      elements[i] = std::bit_cast<uint32_t>(scaled) >> 16;
      if (values == Values::sparse && random() % 2 == 0) elements[i] &= 0x8000;
      if (values == Values::constant) elements[i] = 0xFF81;
      if (values == Values::every_pattern) elements[i] = i * 40'503;  // Odd, so none is missed.
    }
  }

  Tensor plain() { return Tensor::dense(elements.data(), DType::bf16, rows, columns); }

  Tensor in_slabs(void* data, int64_t slab_bytes) const {
    return {static_cast<std::byte*>(data), DType::bf16, rows, columns, columns, slab_bytes};
  }

  // `memory` gets the slabs, at an odd address.
  Tensor compressed(Bytes& memory, uint8_t litter = 0xFF) {
    const int64_t slab_bytes = least_slab_bytes(plain());
    memory.assign(1 + ceil_div(rows, kSlabRows) * slab_bytes, litter);
    const Tensor slabs = in_slabs(memory.data() + 1, slab_bytes);
    compress(plain(), slabs);
    return slabs;
  }

  int64_t rows;
  int64_t columns;
  std::vector<uint16_t> elements;
};

std::vector<Matrix> awkward_matrices() {
  return {{0, 8},
          {3, 0},
          {1, 1},
          {17, 63},
          {16, 64, Values::constant},
          {35, 577, Values::sparse},
          {8, 2048},
          {18, 2565},
          {63, 1041, Values::every_pattern}};
}

// Follows the words of compression.h, and shares no code with it.
std::vector<uint16_t> read_as_specified(const Tensor& matrix) {
  const int64_t runs = (matrix.columns + 511) / 512;
  const int64_t groups = (matrix.columns + 63) / 64;
  std::vector<uint16_t> elements;
  uint32_t escapes = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    if (row % 16 == 0) escapes = 0;
    const auto* pool = reinterpret_cast<uint8_t*>(matrix.data) + row / 16 * matrix.slab_bytes;
    const uint8_t* first_group = pool + matrix.slab_bytes - 16 * groups * 88;
    const uint8_t* starts = first_group - 16 * runs * 4;
    const uint8_t* palette = starts - (16 - row % 16) * 8;
    for (int64_t column = 0; column < matrix.columns; ++column) {
      if (column % 512 == 0) {
        EXPECT_EQ(std::memcmp(starts + (row % 16 * runs + column / 512) * 4, &escapes, 4), 0);
      }
      const uint8_t* group = first_group + (row % 16 * groups + column / 64) * 88;
      const int64_t i = column % 64;
      int code = 0;
      for (int64_t bit = 0; bit < 3; ++bit) code |= (group[8 * bit + i / 8] >> i % 8 & 1) << bit;
      const int exponent = code == 7 ? pool[escapes++] : palette[code];
      elements.push_back(group[24 + i] % 2 << 15 | exponent << 7 | group[24 + i] / 2);
    }
  }
  return elements;
}

TEST(Compress, WritesTheSpecifiedLayoutAndTheSameBytesOnEveryTarget) {
  for (Matrix& matrix : awkward_matrices()) {
    Bytes first;
    EXPECT_EQ(read_as_specified(matrix.compressed(first, 0)), matrix.elements) << matrix.columns;
    for_each_cpu_target([&](Device&) {
      Bytes again;
      matrix.compressed(again);
      EXPECT_TRUE(std::equal(first.begin() + 1, first.end(), again.begin() + 1, again.end()));
    });
  }
}

TEST(Compress, ShrinksWeightsTo72Percent) {
  for (const Values values : {Values::bell, Values::sparse}) {
    EXPECT_LE(least_slab_bytes(Matrix(64, 2048, values).plain()), 0.72 * kSlabRows * 2048 * 2);
  }
}

TEST(Compress, TakesStridedRowsAtAnyAddressAndSlabsWithRoomToSpare) {
  Matrix matrix(20, 100);
  Bytes source(1 + 20 * 103 * 2);
  const Tensor strided{reinterpret_cast<std::byte*>(source.data() + 1), DType::bf16, 20, 100, 103};
  for (int64_t row = 0; row < 20; ++row)
    std::memcpy(strided.row(row), matrix.plain().row(row), 200);
  const int64_t slab_bytes = least_slab_bytes(strided) + 128;
  Bytes memory(2 * slab_bytes);
  compress(strided, matrix.in_slabs(memory.data(), slab_bytes));
  EXPECT_EQ(read_as_specified(matrix.in_slabs(memory.data(), slab_bytes)), matrix.elements);
}

TEST(Compress, RefusesSlabsThatAreTooSmall) {
  Matrix matrix(16, 512);
  const int64_t least = least_slab_bytes(matrix.plain());
  for (const int64_t slab_bytes : {least - 64, least + 1, int64_t{64}}) {
    Bytes memory(slab_bytes);
    EXPECT_THAT([&] { compress(matrix.plain(), matrix.in_slabs(memory.data(), slab_bytes)); },
                testing::ThrowsMessage<Error>(testing::EndsWith(fmt::format("needs {}", least))));
  }
  EXPECT_TRUE(is_slab_size(1600, 64));
  EXPECT_FALSE(is_slab_size(1600, 65));
  EXPECT_FALSE(is_slab_size(1600, -1));
  EXPECT_FALSE(is_slab_size(1600, INT64_MAX));
  EXPECT_FALSE(is_slab_size(INT64_MAX - 63, INT64_MAX - 63));
}

// Runs ops whose operands are all in pinned memory, and returns their outputs.
class Bench {
 public:
  Bench(Device& device, const WorkLimits& limits)
      : device_(device), workspace_(device.allocate(device.workspace_bytes(limits))) {
    queue_ = device.make_queue({workspace_.get(), size_t(device.workspace_bytes(limits))});
  }

  Tensor pin(Tensor tensor) {
    std::byte* copy = buffers_.emplace_back(device_.allocate_pinned(tensor.dense_bytes())).get();
    std::copy_n(std::exchange(tensor.data, copy), tensor.dense_bytes(), copy);
    return tensor;
  }

  template <typename Op>
  Bytes run(Op op, DType dtype, int64_t rows, int64_t columns) {
    Bytes result(rows * columns * size_of(dtype));
    op.out = pin(Tensor::dense(result.data(), dtype, rows, columns));
    queue_->run(op);
    queue_->synchronize();
    std::copy_n(reinterpret_cast<uint8_t*>(op.out.data), result.size(), result.data());
    return result;
  }

  Bytes convert(const Tensor& in, DType to) { return run(Convert{in}, to, in.rows, in.columns); }

  Bytes gather(const Tensor& table) {
    std::vector<int32_t> indices = {int32_t(table.rows - 1), 0, -1, int32_t(table.rows / 2)};
    const Tensor pinned = pin(Tensor::dense(indices.data(), DType::fp32, 1, 4));
    return run(Gather{table, 0, pinned.row<int32_t>(0)}, DType::fp32, 4, table.columns);
  }

  Bytes multiply(const Tensor& in, const Tensor& weight, bool same_in = false) {
    return run(Matmul{.in = in, .weight = weight, .same_in = same_in}, DType::fp32, in.rows,
               weight.rows);
  }

 private:
  Device& device_;
  Buffer workspace_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Queue> queue_;
};

class CompressionTest : public DeviceTest {
 protected:
  void on_each_target(const std::function<void(Device&)>& check) {
    if (GetParam() == DeviceKind::cpu) return for_each_cpu_target(check);
    check(*device);
  }
};

TEST_P(CompressionTest, EveryBitComesBack) {
  for (Matrix& matrix : awkward_matrices()) {
    SCOPED_TRACE(matrix.columns);
    Bytes memory;
    const Tensor compressed = matrix.compressed(memory);
    on_each_target([&](Device& target) {
      Bench bench(target, {});
      const Tensor slabs = target.info().discrete() ? bench.pin(compressed) : compressed;
      const Tensor plain = bench.pin(matrix.plain());
      const auto* bits = reinterpret_cast<uint8_t*>(matrix.elements.data());
      EXPECT_TRUE(bench.convert(slabs, DType::bf16) == Bytes(bits, bits + plain.dense_bytes()));
      for (const DType to : {DType::fp16, DType::fp32}) {
        EXPECT_TRUE(bench.convert(slabs, to) == bench.convert(plain, to));
      }
      EXPECT_TRUE(bench.gather(slabs) == bench.gather(plain));
    });
  }
}

// All ones make every element an escape, and put every start beyond the pool.
TEST_P(CompressionTest, AnyBytesAreReadWithinTheirSlabs) {
  constexpr int64_t kPageBytes = 65'536;
  for (const int64_t columns : {1, 64, 513, 1100}) {
    Matrix tokens(30, columns);
    const int64_t slab_bytes = CompressedRow::fixed_bytes(columns) + columns / 64 * 64;
    ASSERT_TRUE(is_slab_size(slab_bytes, columns));
    on_each_target([&](Device& target) {
      const Buffer pages = allocate_pages(3 * kPageBytes);
      std::byte* end = pages.get() + 2 * kPageBytes;
      ASSERT_EQ(mprotect(end, kPageBytes, PROT_NONE), 0);
      const Tensor hostile = tokens.in_slabs(end - 2 * slab_bytes, slab_bytes);
      for (const bool ones : {false, true}) {
        std::generate(hostile.data, end, [&, random = std::mt19937(columns)]() mutable {
          return static_cast<std::byte>(ones ? 0xFF : random());
        });
        Bench bench(target, {DType::bf16, tokens.rows, columns, tokens.rows});
        const Tensor slabs = target.info().discrete() ? bench.pin(hostile) : hostile;
        const Bytes bits = bench.convert(slabs, DType::bf16);
        EXPECT_TRUE(!ones || bits == Bytes(bits.size(), 0xFF));
        bench.gather(slabs);
        if (target.info().discrete()) continue;
        bench.multiply(tokens.plain(), slabs);
        bench.multiply(tokens.plain().slice_rows(0, 1), slabs);
      }
      ASSERT_EQ(mprotect(end, kPageBytes, PROT_READ | PROT_WRITE), 0);
    });
  }
}

SPILLWAY_ON_EACH_DEVICE(CompressionTest);

void expect_plain_bits(Matrix weight, std::initializer_list<int64_t> token_counts) {
  Bytes memory;
  const Tensor slabs = weight.compressed(memory);
  for (const int64_t count : token_counts) {
    SCOPED_TRACE(fmt::format("{}x{} to {}", count, weight.columns, weight.rows));
    Matrix tokens(count, weight.columns);
    for_each_cpu_target([&](Device& target) {
      Bench bench(target, {DType::bf16, count, weight.columns, weight.rows});
      const Bytes expected = bench.multiply(tokens.plain(), weight.plain());
      EXPECT_TRUE(bench.multiply(tokens.plain(), slabs, true) == expected);
      EXPECT_TRUE(bench.multiply(tokens.plain(), slabs) == expected);
      EXPECT_TRUE(bench.multiply(tokens.plain(), weight.plain(), true) == expected);
    });
  }
}

TEST(CompressedMatmul, GivesThePlainWeightsBits) {
  expect_plain_bits({1, 1}, {1, 30});
  expect_plain_bits({3, 0}, {1, 30});
  expect_plain_bits({37, 131, Values::sparse}, {1, 5, 20, 21, 140, 520});
  expect_plain_bits({403, 2501}, {1, 3, 11, 40, 56, 88});
  expect_plain_bits({7, 28'672}, {2});
  expect_plain_bits({7, kDeepestCompressed}, {2, 70});
}

TEST(CompressedMatmul, RefusesRowsThatAreTooDeep) {
  Matrix weight(1, kDeepestCompressed + 1);
  Bytes memory;
  const std::unique_ptr<Device> cpu = open_cpu();
  Bench bench(*cpu, {DType::bf16, 1, weight.columns, 1});
  EXPECT_THROW(bench.multiply(weight.plain(), weight.compressed(memory)), Error);
}

}  // namespace
}  // namespace spillway
