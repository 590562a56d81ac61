#include "io/file_system.h"

#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using enum FileSystem::Kind;

struct KnownType {
  uint32_t magic;  // statfs's f_type.
  FileSystem::Kind kind;
  std::string_view name;
};

constexpr std::array<KnownType, 12> kKnownTypes{{
    {0x6969, remote, "NFS"},
    {0xff534d42, remote, "SMB"},
    {0xfe534d42, remote, "SMB"},
    {0x00c36400, remote, "Ceph"},
    {0x0bd00bd0, remote, "Lustre"},
    {0x47504653, remote, "GPFS"},
    {0x19830326, remote, "BeeGFS"},
    {0xaad7aaea, remote, "PanFS"},
    {0x01021997, remote, "9p"},
    {0x65735546, remote, "FUSE"},
    {0x01021994, memory, "tmpfs"},
    {0x858458f6, memory, "ramfs"},
}};

}  // namespace

FileSystem::FileSystem(const fs::path& path) : nearest(fs::absolute(path)) {
  for (std::error_code ignored; !fs::exists(nearest, ignored);) nearest = nearest.parent_path();
  struct stat status{};
  struct statfs system{};
  if (stat(nearest.c_str(), &status) != 0 || statfs(nearest.c_str(), &system) != 0) {
    fail("cannot examine {}: {}", nearest.string(), system_message());
  }
  device = status.st_dev;
  // Some FUSE systems give no sizes at all.
  free_bytes = system.f_blocks == 0 ? INT64_MAX : system.f_bavail * system.f_frsize;
  const auto* known =
      std::ranges::find(kKnownTypes, static_cast<uint32_t>(system.f_type), &KnownType::magic);
  if (known == kKnownTypes.end()) return;
  kind = known->kind;
  name = known->name;
}

void check_room(std::span<const fs::path> folders, int64_t bytes, std::string_view purpose,
                std::span<const fs::path> doomed) {
  const std::vector<FileSystem> systems(folders.begin(), folders.end());
  for (const FileSystem& system : systems) {
    int64_t needed_bytes = ceil_div(bytes, std::ssize(systems)) *
                           std::ranges::count(systems, system.device, &FileSystem::device);
    for (const fs::path& path : doomed) {
      struct stat status{};
      if (stat(path.c_str(), &status) == 0 && status.st_dev == system.device) {
        needed_bytes -= status.st_size;
      }
    }
    if (needed_bytes <= system.free_bytes) continue;
    fail("{} needs about {} on the disk of {}, which has {} free; make room, or name another disk",
         purpose, format_bytes(needed_bytes), system.nearest.string(),
         format_bytes(system.free_bytes));
  }
}

}  // namespace spillway
