#include "io/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "io/digest.h"
#include "io/pack_format.h"
#include "io/safetensors.h"
#include "io/torch/torch_file.h"
#include "io/weight_files.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

bool is_lfs_pointer(const File& file) {
  constexpr std::string_view kStart = "version https://git-lfs";
  return file.size() >= std::ssize(kStart) && file.read_at(0, kStart.size()) == kStart;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) {
  const std::vector<std::string> choices = weight_file_choices(folder);
  const auto choice = std::ranges::find_if(
      choices, [&](const std::string& name) { return is_file(folder / name); });
  if (choice == choices.end()) fail("{} {}", folder.string(), describe_lack(choices));
  for (const std::string& name : weight_files(folder, *choice)) add_file(folder / name);
}

Checkpoint::Checkpoint(std::span<const fs::path> stripes) {
  tensors_ = read_pack(*files_.emplace_back(std::make_unique<WeightFile>(stripes)));
}

// Training changes a tensor throughout, so its start, middle and end tell versions apart.
uint64_t Checkpoint::sample_digest(const std::stop_token& stop) const {
  constexpr int64_t kSampleBytes = 4 * kKiB;
  uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors_) {
    if (stop.stop_requested()) throw Stopped();
    std::string text = fmt::format("{} {} ", name, fmt::join(tensor.shape, ","));
    const int64_t bytes = std::min(kSampleBytes, tensor.extent.bytes);
    const int64_t last = tensor.extent.bytes - bytes;
    for (const int64_t start : {int64_t{0}, last / 2, last}) {
      text += tensor.extent.file->read_at(tensor.extent.offset + start, bytes);
    }
    sum += digest(text);
  }
  return sum;
}

void Checkpoint::add_file(const fs::path& path) {
  if (!is_file(path)) fail("{} is missing from the checkpoint; download it", path.string());
  WeightFile& file = *files_.emplace_back(std::make_unique<WeightFile>(std::span(&path, 1)));
  if (is_lfs_pointer(file)) {
    fail("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
         path.string());
  }
  StoredTensors tensors = path.filename() == kPackFileName     ? read_pack(file)
                          : path.extension() == ".safetensors" ? read_safetensors(file)
                                                               : read_torch_file(file);
  for (auto& [name, tensor] : tensors) tensors_[name] = std::move(tensor);
}

}  // namespace spillway
