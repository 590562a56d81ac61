#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/byte_size.h"
#include "base/error.h"

namespace spillway {
namespace {

// Makes a system call, again if a signal interrupts it.
template <typename Call>
int64_t checked(std::string_view verb, const std::filesystem::path& path, Call call) {
  const int64_t result = TEMP_FAILURE_RETRY(call());
  if (result >= 0) return result;
  const int code = errno;
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  fail("cannot {} {}: {}{}", verb, path.string(), system_message(code),
       full ? "; free some space on that disk, or raise the limit" : "");
}

// `visit` is told how many bytes are done, and returns how many more it did.
template <typename Visit>
void for_each_place(const File& file, int64_t offset, int64_t bytes, Visit visit) {
  for (int64_t done = 0; done < bytes;) {
    const File::Place place = file.locate(offset + done, bytes - done);
    done += visit(place, done);
  }
}

}  // namespace

File::File(std::filesystem::path path, int flags) : path_(std::move(path)) {
  descriptor_ =
      checked("open", path_, [&] { return open(path_.c_str(), flags | O_CLOEXEC, 0666); });
  if ((flags & O_ACCMODE) == O_RDONLY) when_opened_ = stamp();
}

File::File(int descriptor, std::filesystem::path path)
    : path_(std::move(path)), descriptor_(descriptor) {}

File File::temporary(const std::filesystem::path& folder) {
  std::string name = folder / ".spillway-XXXXXX";
  const int descriptor =
      checked("write in", folder, [&] { return mkostemp(name.data(), O_CLOEXEC); });
  unlink(name.c_str());
  return {descriptor, "a temporary file in " + folder.string()};
}

File File::standard_input() { return {dup(STDIN_FILENO), "standard input"}; }

File File::standard_output() { return {dup(STDOUT_FILENO), "standard output"}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      when_opened_(other.when_opened_) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::rewound(std::filesystem::path name) const {
  checked("read", path_, [&] { return lseek(descriptor_, 0, SEEK_SET); });
  const int descriptor =
      checked("open", path_, [&] { return fcntl(descriptor_, F_DUPFD_CLOEXEC, 0); });
  return {descriptor, std::move(name)};
}

int64_t File::size() const { return stamp()[0]; }

bool File::changed() const { return when_opened_ && *when_opened_ != stamp(); }

File::Stamp File::stamp() const {
  struct stat status{};
  checked("examine", path_, [&] { return fstat(descriptor_, &status); });
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::string File::read_at(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  for_each_place(*this, offset, bytes, [&](const Place& place, int64_t done) {
    const File& part = *place.file;
    const int64_t count = checked("read", part.path_, [&] {
      return pread(part.descriptor_, &text[done], place.bytes, place.offset);
    });
    if (count == 0) fail("cannot read {}: it ends at byte {}", part.path_.string(), place.offset);
    return count;
  });
  return text;
}

std::string File::read_some(int64_t bytes) {
  std::string text(bytes, '\0');
  text.resize(checked("read", path_, [&] { return read(descriptor_, text.data(), bytes); }));
  return text;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    bytes.remove_prefix(
        checked("write", path_, [&] { return ::write(descriptor_, bytes.data(), bytes.size()); }));
  }
}

void File::write_at(int64_t offset, std::string_view bytes) {
  for_each_place(*this, offset, std::ssize(bytes), [&](const Place& place, int64_t done) {
    return checked("write", place.file->path_, [&] {
      return pwrite(place.file->descriptor_, &bytes[done], place.bytes, place.offset);
    });
  });
}

void File::prefetch(int64_t offset, int64_t bytes) const {
  // One call reads no more than the disk's read-ahead window, which is this by default.
  constexpr int64_t kStepBytes = 128 * kKiB;
  for_each_place(*this, offset, bytes, [&](const Place& place, int64_t /*done*/) {
    const int64_t step = std::min(place.bytes, kStepBytes);
    posix_fadvise(place.file->descriptor_, place.offset, step, POSIX_FADV_WILLNEED);
    return step;
  });
}

void File::start_writing_back(int64_t offset, int64_t bytes) const {
  for_each_place(*this, offset, bytes, [](const Place& place, int64_t /*done*/) {
    sync_file_range(place.file->descriptor_, place.offset, place.bytes, SYNC_FILE_RANGE_WRITE);
    return place.bytes;
  });
}

void File::evict(int64_t offset, int64_t bytes) const {
  for_each_place(*this, offset, bytes, [](const Place& place, int64_t /*done*/) {
    const int descriptor = place.file->descriptor_;
    sync_file_range(descriptor, place.offset, place.bytes, SYNC_FILE_RANGE_WAIT_BEFORE);
    posix_fadvise(descriptor, place.offset, place.bytes, POSIX_FADV_DONTNEED);
    return place.bytes;
  });
}

void File::sync() {
  checked("write", path_, [&] { return fdatasync(descriptor_); });
}

void File::truncate(int64_t bytes) {
  checked("write", path_, [&] { return ftruncate(descriptor_, bytes); });
}

StagedFile::StagedFile(std::filesystem::path target, const std::filesystem::path& draft)
    : target_(std::move(target)), file_(draft, O_RDWR | O_CREAT | O_TRUNC) {}

StagedFile::~StagedFile() {
  if (!committed_) unlink(file_.path().c_str());
}

void StagedFile::commit() {
  file_.sync();
  checked("replace", target_, [&] { return rename(file_.path().c_str(), target_.c_str()); });
  committed_ = true;
  // Some file systems cannot sync a folder, and the name is then as safe as they make it.
  fsync(File(target_.parent_path(), O_RDONLY).descriptor());
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  (path == "-" ? File::standard_output() : File(path, O_WRONLY | O_CREAT | O_TRUNC)).write(content);
}

}  // namespace spillway
