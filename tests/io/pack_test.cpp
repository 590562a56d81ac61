#include <fcntl.h>
#include <gtest/gtest.h>

#include <random>

#include "io/checkpoint.h"
#include "io/direct_reader.h"
#include "io/file_system.h"
#include "io/pack_writer.h"
#include "tests/support/temporary_folder.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

std::string read_directly(const Extent& extent) {
  const Buffer window = allocate_pages(extent.window_bytes());
  DirectReader reader;
  reader.submit(extent, window.get());
  reader.wait_oldest();
  return {reinterpret_cast<const char*>(window.get() + extent.lead_bytes()),
          static_cast<size_t>(extent.bytes)};
}

std::string read_buffered(const Extent& extent) {
  return extent.file->read_at(extent.offset, extent.bytes);
}

void flip(const fs::path& path, int64_t offset) {
  File file(path, O_RDWR);
  std::string byte = file.read_at(offset, 1);
  byte[0] ^= 1 << offset % 8;
  file.write_at(offset, byte);
}

class PackTest : public testing::Test {
 protected:
  // One tensor, "a", which is also "b".
  void write(int stripe_count, int64_t elements) {
    for (int index = 0; index < stripe_count; ++index) {
      stripes.push_back(folder.path() / std::to_string(index));
    }
    std::mt19937 random(1);
    content.resize(elements * 2);
    for (char& byte : content) byte = static_cast<char>(random());
    PackWriter writer(stripes, std::vector<std::string>{"a", "b"});
    writer.append(content);
    writer.end_tensor("a", {.shape = {elements}, .dtype = DType::fp16});
    writer.alias("b", "a");
    writer.finish();
    writer.commit();
  }

  TemporaryFolder folder;
  std::vector<fs::path> stripes;
  std::string content;
};

TEST_F(PackTest, StripesShareTheBytesEvenlyAndReadAsOneFile) {
  write(3, 4 * kMiB + 123);
  const Checkpoint pack(stripes);
  for (const fs::path& stripe : stripes) EXPECT_NEAR(fs::file_size(stripe), 8.0 * kMiB / 3, kMiB);
  const Extent whole = pack.tensors().at("b").extent;
  const Extent part{whole.file, whole.offset + kMiB - 9001, 3 * kMiB + 7};
  for (const auto read : {read_directly, read_buffered}) {
    EXPECT_TRUE(read(part) == content.substr(kMiB - 9001, part.bytes));
    EXPECT_TRUE(read(whole) == content);
  }
}

TEST_F(PackTest, AFlippedBitIsFoundInEveryByte) {
  write(1, 100);
  for (int64_t offset = 0; offset < static_cast<int64_t>(fs::file_size(stripes[0])); ++offset) {
    flip(stripes[0], offset);
    EXPECT_THROW(read_buffered(Checkpoint(stripes).tensors().at("a").extent), Error) << offset;
    flip(stripes[0], offset);
  }
}

TEST_F(PackTest, DamageIsBlamedOnItsStripeAndSparesOtherPages) {
  write(2, kMiB);
  flip(stripes[1], 5000);
  const Checkpoint pack(stripes);
  const Extent whole = pack.tensors().at("a").extent;
  for (const auto read : {read_directly, read_buffered}) {
    EXPECT_EQ(read({whole.file, whole.offset, 10}), content.substr(0, 10));
    try {
      read({whole.file, kMiB + kPageBytes, 1});
      ADD_FAILURE() << "the damaged page was handed out";
    } catch (const DamagedPack& damage) {
      EXPECT_EQ(damage.path, stripes[1]);
    }
  }
}

TEST_F(PackTest, APageIsVerifiedOnlyOnce) {
  write(1, 100);
  const Checkpoint pack(stripes);
  const Extent extent = pack.tensors().at("a").extent;
  read_directly(extent);
  flip(stripes[0], fs::file_size(stripes[0]) - 1);  // In its checksum.
  EXPECT_EQ(read_directly(extent), content);
}

TEST_F(PackTest, StripesInTheWrongOrderAreRefused) {
  write(3, 2 * kMiB);
  std::swap(stripes[1], stripes[2]);
  EXPECT_THROW(read_directly(Checkpoint(stripes).tensors().at("a").extent), DamagedPack);
}

TEST_F(PackTest, FoldersOnOneFileSystemShareItsRoom) {
  const std::vector folders{folder.path() / "a", folder.path() / "b"};
  const int64_t free_bytes = FileSystem(folders[0]).free_bytes;
  EXPECT_NO_THROW(check_room(folders, free_bytes / 2, "it"));
  EXPECT_THROW(check_room(folders, free_bytes / 2 * 3, "it"), Error);
}

}  // namespace
}  // namespace spillway
