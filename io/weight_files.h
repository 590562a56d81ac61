#pragma once

// Which files hold a model's weights, in a folder and on the hub alike.

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// transformers looks for no such file, and so cannot take a pack for plain weights.
inline constexpr const char* kPackFileName = "spillway.safetensors";

// The names that the weights or their index may have, in transformers' order of preference: the
// first that exists counts. The config.json in `folder`, if there is one, may allow just one.
// A pack comes last in either case.
std::vector<std::string> weight_file_choices(const std::filesystem::path& folder);

bool is_shard_index(std::string_view name);

// The files that make up the model, given the chosen one: itself, or the shards that it names.
std::set<std::string> weight_files(const std::filesystem::path& folder, const std::string& choice);

// For messages: "has no weights: ...".
std::string describe_lack(const std::vector<std::string>& choices);

}  // namespace spillway
