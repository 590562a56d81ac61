#pragma once

// Lossless compression of bf16 matrices. Convert, Gather and, on the CPU, Matmul read the result.
// These functions run on the host, on all its threads.

#include <cstdint>

#include "base/tensor.h"

namespace spillway {

// The smallest slab that holds every kSlabRows rows of `matrix`, which is bf16 at any address.
int64_t least_slab_bytes(const Tensor& matrix);

// Whether slabs of this size may hold rows of this width. Ops are safe on any bytes in such slabs.
bool is_slab_size(int64_t slab_bytes, int64_t columns);

// Writes all of out.dense_bytes(), which depend only on the values and the slab's size. `out` has
// the shape of `matrix`, and slabs of at least the least size.
void compress(const Tensor& matrix, const Tensor& out);

}  // namespace spillway
