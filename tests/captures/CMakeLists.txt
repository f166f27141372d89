add_library(capture STATIC capture.c)
target_compile_definitions(capture PRIVATE CAPTURE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(capture PUBLIC wire pcap cmocka)
