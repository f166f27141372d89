include(../twins/twins.cmake)

foreach(name buffers queues keys)
  add_twins(check ${name} test_${name}.c)
endforeach()
target_link_libraries(test_check_queues preload)

add_executable(test_check_intervals test_intervals.c)
target_link_libraries(test_check_intervals base cmocka)
add_test(NAME check.intervals COMMAND test_check_intervals)
set_tests_properties(check.intervals PROPERTIES LABELS core TIMEOUT 60)
