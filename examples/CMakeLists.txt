set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The library comes before libibverbs, so the examples need no `verbatim run`.
add_library(example STATIC example.c)
target_link_libraries(example PUBLIC preload ibverbs)

foreach(name fetch-and-add fifo memory-error page-stall reset-in-flight shared-vector srq-storm
             stale-ack)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} example)
endforeach()

add_executable(rds-async rds-async.c)
target_link_libraries(rds-async preload)
