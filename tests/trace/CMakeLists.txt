include(../verbs/preloaded.cmake)

add_verbs_program(trace-story story.c)

add_executable(test_trace_line test_line.c ${PROJECT_SOURCE_DIR}/src/host/trace/line.c)
target_link_libraries(test_trace_line base cmocka)
add_core_test(trace.line 60 test_trace_line)

set(around_rds ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 2)
foreach(name record view stat rds)
  add_executable(test_trace_${name} test_${name}.c)
  target_link_libraries(test_trace_${name} test_support cmocka)
  target_compile_definitions(test_trace_${name} PRIVATE STORY="$<TARGET_FILE:trace-story>"
                             HERE="${CMAKE_CURRENT_SOURCE_DIR}")
  add_dependencies(test_trace_${name} trace-story)
  add_test(NAME trace.${name} COMMAND ${around_${name}} $<TARGET_FILE:test_trace_${name}>)
  set_tests_properties(trace.${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
