#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "benchmarks/ops/cases.h"
#include "benchmarks/ops/rounding.h"

namespace spillway::op_cases {
namespace {

std::vector<double> row_of(const Operand& operand, int64_t row) {
  std::vector<double> values(operand.tensor().columns);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = operand.before(row, i);
  return values;
}

// The weight, and as many copies as it takes to fill `cycled_bytes`.
std::vector<Tensor> copies_of(const Tensor& weight, int64_t cycled_bytes, Rig& rig, Queue& queue) {
  std::vector<Tensor> copies = {weight};
  const int64_t bytes =
      weight.slab_bytes != 0 ? weight.dense_bytes() : weight.row(weight.rows) - weight.data;
  while (std::ssize(copies) * bytes < cycled_bytes) {
    Tensor& copy = copies.emplace_back(weight);
    copy.data = rig.allocate(bytes);
    queue.copy(copy.data, weight.data, bytes);
  }
  return copies;
}

// Every second part reaches its product through a buffer that they share.
void run_in_parts(const Matmul& whole, int64_t parts, Rig& rig, Queue& queue) {
  const int64_t depth = whole.weight.columns;
  const int64_t part_rows = ceil_div(whole.weight.rows, parts);
  const Tensor turned = rig.make_operand({Role::output, DType::fp32, depth, part_rows}).tensor();
  const Tensor staged = rig.make_operand({Role::output, whole.in.dtype, part_rows, depth}).tensor();
  for (int64_t first = 0; first < whole.weight.rows; first += part_rows) {
    const int64_t rows = std::min(part_rows, whole.weight.rows - first);
    Matmul part = whole;
    part.weight = whole.weight.slice_rows(first, rows);
    if (whole.bias) part.bias = whole.bias.slice_columns(first, rows);
    part.out = whole.out.slice_columns(first, rows);
    part.same_in = first > 0;
    if (first / part_rows % 2 == 1) {
      // A plain Convert and a transposing one take turns.
      const bool transpose = first / part_rows % 4 == 3;
      if (transpose) queue.run(Convert{part.weight, turned.slice_columns(0, rows), true});
      const Tensor source = transpose ? turned.slice_columns(0, rows) : part.weight;
      part.weight = staged.slice_rows(0, rows);
      queue.run(Convert{source, part.weight, transpose});
    }
    queue.run(part);
  }
}

Work check_matmul(const MatmulCase& spec, Rig& rig) {
  const bool accumulate = spec.output == MatmulOutput::accumulated;
  const Operand& in =
      rig.make_operand({Role::input, spec.dtype, spec.tokens, spec.depth, spec.layout});
  const Operand& weight =
      rig.make_operand({Role::input, spec.dtype, spec.features, spec.depth, spec.layout, 0,
                        1 / std::sqrt(spec.depth), 0, false, spec.compressed});
  const Operand& bias = rig.make_operand({Role::input, spec.dtype, 1, spec.features, spec.layout});
  Operand& out =
      rig.make_operand({accumulate ? Role::updated : Role::output,
                        spec.output == MatmulOutput::same_type ? spec.dtype : DType::fp32,
                        spec.tokens, spec.features, spec.layout});
  Queue& queue = rig.make_queue({spec.dtype, spec.tokens, spec.depth, spec.features});
  Matmul op{in.tensor(), weight.tensor(), {}, out.tensor(), accumulate};
  if (spec.bias) op.bias = bias.tensor();
  if (spec.parts > 1) {
    run_in_parts(op, spec.parts, rig, queue);
  } else {
    queue.run(op);
  }
  rig.fetch(out);

  const std::vector<int64_t> tokens = rig.pick(spec.tokens, 16);
  std::vector<std::vector<double>> inputs;
  inputs.reserve(tokens.size());
  for (const int64_t token : tokens) inputs.push_back(row_of(in, token));
  for (const int64_t feature : rig.pick(spec.features, 64)) {
    const std::vector<double> weights = row_of(weight, feature);
    for (size_t i = 0; i < tokens.size(); ++i) {
      double sum = 0;
      double magnitudes = 0;
      const auto add = [&](double term) {
        sum += term;
        magnitudes += std::abs(term);
      };
      for (int64_t k = 0; k < spec.depth; ++k) add(inputs[i][k] * weights[k]);
      if (spec.bias) add(bias.before(0, feature));
      if (accumulate) add(out.before(tokens[i], feature));
      rig.compare(out, tokens[i], feature, sum, summing_error(double(spec.depth), magnitudes));
    }
  }

  auto run = [op, &queue, weights = copies_of(op.weight, spec.cycled_bytes, rig, queue),
              turn = size_t{0}]() mutable {
    op.weight = weights[turn++ % weights.size()];
    queue.run(op);
  };
  return {&queue,
          run,
          {},
          2 * double(spec.tokens * spec.depth * spec.features),
          double(in.bytes() + weight.bytes() + out.bytes() * (accumulate ? 2 : 1))};
}

}  // namespace

Case matmul_case(const MatmulCase& spec) {
  return {
      fmt::format("matmul {} {}x{} to {}{}{}{}{}{}{}", name_of(spec.dtype), spec.tokens, spec.depth,
                  spec.features, word_for(spec.layout), word_if(spec.bias, " bias"),
                  word_if(spec.output == MatmulOutput::fp32, " wide"),
                  word_if(spec.output == MatmulOutput::accumulated, " accumulated"),
                  word_if(spec.parts > 1, " in parts"), word_if(spec.compressed, " compressed")),
      spec.dtype, std::bind_front(check_matmul, spec)};
}

}  // namespace spillway::op_cases
