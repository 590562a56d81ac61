find_package(CLI11 REQUIRED)

add_executable(spillway commands.cpp doctor.cpp doctor_checks.cpp main.cpp progress_line.cpp stop_signals.cpp)
target_sources(spillway PRIVATE doctor_staging.cpp pack.cpp)
target_link_libraries(spillway PRIVATE spillway_bench CLI11::CLI11)
target_compile_definitions(spillway PRIVATE SPILLWAY_VERSION="${PROJECT_VERSION}")
if(SPILLWAY_CUDA)
  add_dependencies(spillway spillway_cuda)
endif()
