#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "io/extent.h"

namespace spillway {

// A matrix where it lies in a file.
struct StoredMatrix {
  Extent extent;
  DType dtype = DType::fp32;
  int64_t rows = 0;
  int64_t columns = 0;
  bool transposed = false;  // The file holds it as [columns, rows].
  int64_t slab_bytes = 0;   // As in Tensor. A compressed matrix is never transposed.

  // Not for a transposed matrix, whose rows are scattered.
  StoredMatrix slice_rows(int64_t first, int64_t count) const;
  // The file's own layout of the matrix, given a copy of its bytes.
  Tensor view(std::byte* data) const;
};

struct Weight {
  StoredMatrix matrix;
  // [1, rows], or [1, columns] beside a matrix of one row.
  std::optional<StoredMatrix> bias;
  bool swept = true;      // Its sweep takes all of it.
  bool gathered = false;  // Passes look rows up in it.
  int sweep = 0;          // Every pass makes sweep 0; only some make the others.
};

enum class Tier { device, host, disk };

// Some rows of one weight with their share of its bias: what is placed, read and copied together.
struct Unit : Weight {
  int weight = 0;  // Its index in the list of weights.
  int64_t first_row = 0;
  Tier tier = Tier::disk;

  // The room that its file windows take, the matrix's first.
  int64_t window_bytes() const;
  // Its size as numbers of one type.
  int64_t bytes_as(DType dtype) const;
  int64_t file_bytes() const;
};

// Cuts weights into units of about `unit_bytes` at most, evenly and in order, so that the memory
// needed to stream them does not depend on the largest. Transposed weights stay whole.
std::vector<Unit> cut_into_units(std::span<const Weight> weights, int64_t unit_bytes);

}  // namespace spillway
