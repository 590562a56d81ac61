spillway_test(io SOURCES direct_reader_test.cpp pack_test.cpp LIBRARIES spillway_io)

add_subdirectory(checkpoint)
add_subdirectory(hub)
