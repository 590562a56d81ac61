#pragma once

#include <string>

#include "cli/commands.h"

namespace spillway {

struct PackArguments {
  std::string model;  // A folder, or a hub name.
  std::string out;
  std::string format = "exact";
  bool overwrite = false;
};

ExitCode pack_command(const PackArguments& arguments);

}  // namespace spillway
