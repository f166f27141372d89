if(NOT TARGET test_support)
  add_subdirectory(../tests/support support)
endif()

add_executable(bench distance.c main.c measure.c rows.c)
target_link_libraries(bench PRIVATE test_support Threads::Threads)
target_compile_definitions(bench PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

foreach(program connect post)
  add_executable(bench-${program} ${program}.c endpoint.c)
  target_link_libraries(bench-${program} PRIVATE rdmacm ibverbs)
endforeach()

add_executable(bench-udp udp.c)
target_link_libraries(bench-udp PRIVATE icrc)

# One row for each kind of program, to show that it still runs and its figure is still found.
if(VERBATIM_TESTS)
  add_test(NAME bench COMMAND bench --rounds 1 --unpinned send-bw wr-rate connect wire-udp)
  set_tests_properties(bench PROPERTIES TIMEOUT 120 PROCESSORS 2)
endif()

add_subdirectory(scale)
