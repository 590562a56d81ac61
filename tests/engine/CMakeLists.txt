spillway_test(engine GPU SOURCES engine_test.cpp LIBRARIES spillway_bench)
spillway_test(kv_cache GPU SOURCES kv_cache_test.cpp LIBRARIES spillway_engine)
spillway_test(guessing SOURCES guessing_test.cpp LIBRARIES spillway_engine)
spillway_test(row_order SOURCES row_order_test.cpp LIBRARIES spillway_engine)
spillway_test(scheduler SOURCES scheduler_test.cpp LIBRARIES spillway_batching)

add_subdirectory(text/template)
add_subdirectory(text/tokenizer)
