add_executable(test_wire test_wire.c)
target_link_libraries(test_wire capture icrc)
add_core_test(wire 60 test_wire)
