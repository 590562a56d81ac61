#pragma once

// weights.cache_dirs: running a model from a copy of its weights on local disks. `dtype` is always
// the type that the job computes in.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "engine/packing/packer.h"

namespace spillway {

// Calls `work` with the staged model, which is made first if need be, or with `source` if there are
// no cache_dirs. Damage shows only when a page is read: the copy is then made anew, and `work` is
// called once more. Throws Stopped.
void with_staged_model(const Model& source, DType dtype,
                       std::span<const std::filesystem::path> cache_dirs,
                       const PackControl& control, const std::function<void(const Model&)>& work);

// The staged model, if its copy is there. Writes nothing.
std::optional<Model> find_staged_model(const Model& source, DType dtype,
                                       std::span<const std::filesystem::path> cache_dirs);

// One sentence: with no cache_dirs, why staging would pay, if it would; with some, that the copy is
// yet to be made, if it is. Both give its size.
std::optional<std::string> staging_advice(const Model& source, DType dtype,
                                          std::span<const std::filesystem::path> cache_dirs);

}  // namespace spillway
