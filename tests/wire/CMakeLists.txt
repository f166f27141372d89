add_executable(test_wire test_wire.c)
target_link_libraries(test_wire capture icrc)
add_test(NAME wire COMMAND test_wire)
set_tests_properties(wire PROPERTIES LABELS core TIMEOUT 60)
