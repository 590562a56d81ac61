#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/settings.h"
#include "io/input/input_format.h"

namespace spillway {

struct Job {
  std::filesystem::path file;  // The job file, if there is one.
  std::string model;           // A folder or a hub name.
  std::string draft_model;     // The same, or empty.
  // "-" is standard input or output. Empty if not given.
  std::filesystem::path input;
  std::filesystem::path output;
  std::filesystem::path report;
  std::filesystem::path timeline;
  std::optional<InputFormat> input_format;  // Nothing for "auto".
  EngineSettings engine;
  Json generation = Json::object();  // Checked options.
};

// A job's settings, each member overriding those before it.
struct JobSource {
  std::vector<std::string> defaults;  // As `assignments`.
  std::optional<std::filesystem::path> file;
  std::vector<std::string> assignments;  // "dotted.key=YAML value"
  // Texts that replace these keys' values as they stand, unless they are empty.
  std::string model, input, output, report;
};

// Paths in the file are relative to the file, and the others to the working folder. Throws
// UsageError, with the place and the cause.
Job load_job(const JobSource& source);

}  // namespace spillway
