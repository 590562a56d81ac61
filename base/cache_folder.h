#pragma once

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace spillway {

// Where Spillway keeps what it can make again. It may not exist yet.
inline std::filesystem::path cache_folder() {
  using std::filesystem::path;
  if (const char* folder = std::getenv("SPILLWAY_CACHE")) return folder;
  if (const char* folder = std::getenv("XDG_CACHE_HOME")) return path(folder) / "spillway";
  if (const char* folder = std::getenv("HOME")) return path(folder) / ".cache/spillway";
  fail("there is no home folder; set SPILLWAY_CACHE to a folder for Spillway's cache");
}

}  // namespace spillway
