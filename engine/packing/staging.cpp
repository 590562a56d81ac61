#include "engine/packing/staging.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "engine/packing/staged_copy.h"
#include "io/file_system.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> reasons_to_stage(const Model& source, DType dtype, const Packer& packer) {
  // Less would not repay a second copy.
  constexpr double kMostShare = 0.9;
  std::vector<std::string> reasons;
  if (const FileSystem system(source.checkpoint().files().front().path());
      system.kind == FileSystem::Kind::remote) {
    reasons.push_back(fmt::format("are read over {}", system.name));
  }
  if (source.weights().main_dtype() == DType::fp32 && dtype != DType::fp32) {
    reasons.push_back(fmt::format("are stored in fp32 but computed in {}", name_of(dtype)));
  } else if (packer.estimated_bytes() < kMostShare * packer.source_bytes()) {
    reasons.emplace_back("are bf16 that is not compressed");
  }
  return reasons;
}

}  // namespace

void with_staged_model(const Model& source, DType dtype, std::span<const fs::path> cache_dirs,
                       const PackControl& control, const std::function<void(const Model&)>& work) {
  if (cache_dirs.empty()) return work(source);
  const StagedCopy copy(source, dtype, cache_dirs, control);
  for (bool remade = false;; remade = true) {
    const Model staged = copy.open_or_make();
    fs::path spoilt;
    try {
      return work(staged);
    } catch (const DamagedPack& damage) {
      if (!copy.has_stripe(damage.path)) throw;
      spoilt = damage.path;
    } catch (const Error&) {
      const File* file = staged.weights().list.front().matrix.extent.file;
      if (!file->changed()) throw;
      spoilt = file->path();
    }
    copy.remove(staged);
    if (remade) {
      fail("{} was damaged as soon as it was written; check its disk, or change weights.cache_dirs",
           spoilt.string());
    }
    notice("{} is damaged, so the copy is made again", spoilt.string());
  }
}

std::optional<Model> find_staged_model(const Model& source, DType dtype,
                                       std::span<const fs::path> cache_dirs) {
  return cache_dirs.empty() ? std::nullopt : StagedCopy(source, dtype, cache_dirs, {}).open();
}

std::optional<std::string> staging_advice(const Model& source, DType dtype,
                                          std::span<const fs::path> cache_dirs) {
  const Packer packer(source, narrowing_for(source, dtype));
  const std::string size = format_bytes(packer.estimated_bytes());
  if (!cache_dirs.empty()) {
    if (find_staged_model(source, dtype, cache_dirs)) return std::nullopt;
    return fmt::format("The first run will stage the weights in weights.cache_dirs, in about {}.",
                       size);
  }
  const std::vector<std::string> reasons = reasons_to_stage(source, dtype, packer);
  if (reasons.empty()) return std::nullopt;
  return fmt::format(
      "The weights {}, so they would be read faster from a copy in weights.cache_dirs, which needs "
      "about {} on local disks.",
      fmt::join(reasons, " and "), size);
}

}  // namespace spillway
