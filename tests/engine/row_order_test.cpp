#include "engine/job/row_order.h"

#include <gmock/gmock.h>

#include "tests/support/temporary_folder.h"

namespace spillway {
namespace {

// Each letter of a row is a block of its prompt.
std::vector<int64_t> order_of(const std::vector<std::pair<std::string, int>>& rows,
                              int64_t window_bytes) {
  const TemporaryFolder folder;
  RowOrder order(window_bytes, folder.path());
  for (int64_t number = 0; number < std::ssize(rows); ++number) {
    Request request{.prompt = {.root = 0}, .max_new_tokens = rows[number].second};
    for (const char letter : rows[number].first + "!")
      request.prompt.tokens.insert(request.prompt.tokens.end(), kBlockTokens, letter);
    order.add(number, request);
  }
  order.close();
  std::vector<int64_t> numbers(order.size());
  for (int64_t place = 0; place < order.size(); ++place) numbers[place] = order.at(place);
  return numbers;
}

TEST(RowOrder, KeepsFamiliesTogetherAndTheLongestFirst) {
  EXPECT_THAT(
      order_of({{"sa", 1}, {"sb", 5}, {"t", 7}, {"sa", 9}, {"s", 6}, {"sb", 2}, {"", 7}}, 1 << 20),
      testing::ElementsAre(3, 0, 4, 1, 5, 2, 6));
}

TEST(RowOrder, MovesRowsOnlyWithinAWindow) {
  std::vector<std::pair<std::string, int>> rows(1000);
  for (int row = 0; row < 1000; ++row) rows[row].second = row;
  std::vector<int64_t> order = order_of(rows, 4096);
  EXPECT_GT(order.front(), 10);
  for (int64_t place = 0; place < 1000; ++place) EXPECT_LT(std::abs(order[place] - place), 100);
  std::ranges::sort(order);
  for (int64_t place = 0; place < 1000; ++place) ASSERT_EQ(order[place], place);
}

}  // namespace
}  // namespace spillway
