add_library(spillway_base STATIC
  buffer.cpp byte_size.cpp dtype.cpp host_memory.cpp json.cpp read_file.cpp spelling.cpp
  timeline.cpp)
target_include_directories(spillway_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(spillway_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
