#include "io/dense_copy.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace spillway {

StoredTensor copy_densely(const StoredTensor& view, File& scratch) {
  const bool is_matrix = view.shape.size() == 2;
  const std::array<int64_t, 2> sizes{is_matrix ? view.shape.front() : 1, view.shape.back()};
  const std::array<int64_t, 2> strides{is_matrix ? view.strides.front() : 0, view.strides.back()};
  const int64_t element = size_of(*view.dtype);
  const Extent copy{&scratch, round_up(scratch.size(), kPageBytes), sizes[0] * sizes[1] * element};
  const File& source = *view.extent.file;
  source.prefetch(view.extent.offset, view.extent.bytes);

  // A tile is read in runs along the axis whose elements lie closer, and written row by row.
  constexpr int64_t kSide = 1024;
  const int along = is_matrix && strides[0] < strides[1] ? 0 : 1;
  std::array<int64_t, 2> side{kSide, kSide};
  side[along] = std::clamp<int64_t>(kSide * kSide / std::max<int64_t>(strides[along], 1), 1, kSide);
  for (int64_t row = 0; row < sizes[0]; row += side[0]) {
    for (int64_t column = 0; column < sizes[1]; column += side[1]) {
      const std::array<int64_t, 2> tile{std::min(side[0], sizes[0] - row),
                                        std::min(side[1], sizes[1] - column)};
      const std::array<int64_t, 2> steps{tile[1], 1};
      std::string values(tile[0] * tile[1] * element, '\0');
      for (int64_t run = 0; run < tile[1 - along]; ++run) {
        const int64_t first = row * strides[0] + column * strides[1] + run * strides[1 - along];
        const std::string bytes =
            source.read_at(view.extent.offset + first * element,
                           ((tile[along] - 1) * strides[along] + 1) * element);
        for (int64_t index = 0; index < tile[along]; ++index) {
          std::memcpy(&values[(run * steps[1 - along] + index * steps[along]) * element],
                      &bytes[index * strides[along] * element], element);
        }
      }
      for (int64_t line = 0; line < tile[0]; ++line) {
        scratch.write_at(
            copy.offset + ((row + line) * sizes[1] + column) * element,
            std::string_view(values).substr(line * tile[1] * element, tile[1] * element));
      }
    }
  }
  return {.extent = copy, .shape = view.shape, .type_name = view.type_name, .dtype = view.dtype};
}

}  // namespace spillway
