#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "offload/unit_view.h"

namespace spillway {

// Pieces of memory that units are put in, each in the piece with the most left. It owns none.
class Room {
 public:
  explicit Room(std::span<const std::span<std::byte>> pieces) {
    for (const std::span<std::byte> piece : pieces) {
      void* start = piece.data();
      size_t bytes = piece.size();
      if (std::align(Arena::kAlignment, 1, start, bytes) != nullptr)
        pieces_.push_back(piece.last(bytes));
    }
  }

  int64_t bytes() const {
    int64_t sum = 0;
    for (const std::span<std::byte> piece : pieces_) sum += std::ssize(piece);
    return sum;
  }

  // How many of a unit's first rows one piece holds, if it is cut where units may be.
  int64_t rows_that_fit(const Unit& unit, Form form) const {
    if (pieces_.empty()) return 0;
    const int64_t bytes = std::ssize(pieces_[largest()]);
    if (room_for(unit, form) <= bytes) return unit.matrix.rows;
    if (unit.matrix.transposed || unit.matrix.rows <= kRowStep) return 0;
    return bytes / room_for(unit.slice_rows(0, kRowStep), form) * kRowStep;
  }

  // All its rows must fit.
  UnitView take(const Unit& unit, Form form) {
    std::span<std::byte>& piece = pieces_[largest()];
    Arena arena(piece.data());
    const UnitView view = take_unit(unit, form, arena);
    piece = piece.subspan(arena.bytes());
    return view;
  }

 private:
  size_t largest() const {
    return std::ranges::max_element(pieces_, {}, std::ranges::size) - pieces_.begin();
  }

  std::vector<std::span<std::byte>> pieces_;
};

}  // namespace spillway
