#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace spillway {

class PageChecksums;

// An open file. Every failure throws an Error with the path and the cause.
class File {
 public:
  // Where the system keeps some of a file's bytes.
  struct Place {
    const File* file = nullptr;  // Its descriptor reaches them.
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  // `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  // A nameless file in `folder`, which vanishes when it is closed.
  static File temporary(const std::filesystem::path& folder);
  static File standard_input();
  static File standard_output();

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  virtual ~File();

  // The same open file, from its start, under another name in messages. The two share a position.
  File rewound(std::filesystem::path name) const;

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  virtual int64_t size() const;
  // Whether a file that was opened only for reading has been written since. The system sets the
  // modification time before it changes any byte, so what was read before a `false` is sound.
  virtual bool changed() const;

  // Of the first of these bytes, as many as lie together.
  virtual Place locate(int64_t offset, int64_t bytes) const { return {this, offset, bytes}; }
  // What any reader that goes round `read_at` must verify pages with. Null for most files.
  virtual const PageChecksums* checksums() const { return nullptr; }

  // Exactly `bytes` bytes.
  virtual std::string read_at(int64_t offset, int64_t bytes) const;
  // Up to `bytes` bytes from the current position; empty at the end.
  std::string read_some(int64_t bytes);
  void write(std::string_view bytes);
  void write_at(int64_t offset, std::string_view bytes);
  // Starts to bring these bytes into the page cache.
  void prefetch(int64_t offset, int64_t bytes) const;
  // Starts to write them to the disk.
  void start_writing_back(int64_t offset, int64_t bytes) const;
  // Takes them out of the page cache, once such writing has ended. `sync` on another descriptor
  // still reports its failure.
  void evict(int64_t offset, int64_t bytes) const;
  // Returns once what was written is on the disk.
  void sync();
  void truncate(int64_t bytes);

 private:
  // The size, and the modification time in seconds and nanoseconds.
  using Stamp = std::array<int64_t, 3>;

  File(int descriptor, std::filesystem::path path);
  Stamp stamp() const;

  std::filesystem::path path_;
  int descriptor_;
  std::optional<Stamp> when_opened_;
};

// A file that is written under the name `draft`, and takes the place of `target` whole or not at
// all.
class StagedFile {
 public:
  StagedFile(std::filesystem::path target, const std::filesystem::path& draft);
  StagedFile(const StagedFile&) = delete;
  ~StagedFile();

  File& file() { return file_; }
  // Returns once the content and its new name are on the disk. The file stays open.
  void commit();

 private:
  std::filesystem::path target_;
  File file_;
  bool committed_ = false;
};

// Replaces a small file, making any folders that lead to it. "-" is standard output.
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace spillway
