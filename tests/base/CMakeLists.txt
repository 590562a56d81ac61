spillway_test(base SOURCES byte_size_test.cpp host_memory_test.cpp timeline_test.cpp LIBRARIES spillway_base)
