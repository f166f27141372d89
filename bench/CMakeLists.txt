if(NOT TARGET test_support)
  add_subdirectory(../tests/support support)
endif()

add_executable(bench main.c measure.c rows.c)
target_link_libraries(bench PRIVATE test_support)
target_compile_definitions(bench PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

foreach(program connect post)
  add_executable(bench-${program} ${program}.c endpoint.c)
  target_link_libraries(bench-${program} PRIVATE rdmacm ibverbs)
endforeach()
