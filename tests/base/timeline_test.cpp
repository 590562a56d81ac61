#include "base/timeline.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "base/read_file.h"
#include "tests/support/temporary_folder.h"

namespace spillway {
namespace {

class TimelineTest : public testing::Test {
 protected:
  std::vector<Json> events(std::string_view phase) const {
    std::vector<Json> found;
    const Json file = Json::parse(read_file(path));
    for (const Json& event : file.at("traceEvents")) {
      if (event.at("ph") == phase) found.push_back(event);
    }
    return found;
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder.write("timeline.json", "");
};

TEST_F(TimelineTest, SpansNestInMicrosecondsEvenIfTheirTimesAreEqual) {
  {
    Timeline timeline(path);
    Timeline::Lane lane(timeline, "compute");
    lane.begin({"pass", 7, {{{"tokens", 512}, {"sequences", 3}}}}, 2);
    lane.begin({"Matmul"}, 2);
    lane.end(2.5);
    lane.end(2.5);
  }
  EXPECT_EQ(Json(events("X")), Json::parse(R"([
    {"ph": "X", "pid": 1, "tid": 1, "ts": 2000000.001, "dur": 499999.999, "name": "Matmul",
     "args": {}},
    {"ph": "X", "pid": 1, "tid": 1, "ts": 2000000.0, "dur": 500000.001, "name": "pass 7",
     "args": {"tokens": 512, "sequences": 3}}])"));
}

TEST_F(TimelineTest, TracksShareARowOnlyOneAfterAnother) {
  {
    Timeline timeline(path);
    HostTrack lasting(&timeline, "disk");
    const TimeSpan long_span(lasting, {"read"});
    for (int turn = 0; turn < 2; ++turn) {
      HostTrack passing(&timeline, "disk");
      const TimeSpan span(passing, {"read"});
    }
  }
  std::vector<int> rows;
  for (const Json& span : events("X")) rows.push_back(span.at("tid"));
  EXPECT_THAT(rows, testing::ElementsAre(2, 2, 1));
}

TEST_F(TimelineTest, TheFileIsAlwaysWholeAndStopsAtItsLimit) {
  constexpr int64_t kLimit = 200 * kKiB;
  Timeline timeline(path, kLimit);
  HostTrack track(&timeline, "compute");
  testing::internal::CaptureStderr();
  std::vector<size_t> counts;
  for (int index = 0; index < 5000; ++index) {
    if (index % 1000 == 0) counts.push_back(events("X").size());
    const TimeSpan span(track, {"weight", index});
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("[^\n]*has reached 200[^\n]*\n"));
  EXPECT_GT(counts[1], 0);
  EXPECT_GT(counts[2], counts[1]);
  EXPECT_EQ(counts[4], counts[3]);
  EXPECT_LE(std::filesystem::file_size(path), kLimit);
  EXPECT_GT(std::filesystem::file_size(path), kLimit - 100);
}

}  // namespace
}  // namespace spillway
