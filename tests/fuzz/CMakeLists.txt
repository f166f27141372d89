set(src ${PROJECT_SOURCE_DIR}/src)
add_compile_definitions(FUZZ_NODE="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fuzz-node")
set(targets rules settings traces replay packets cm rds verbs datagrams rdma_cm rds_calls)
file(GLOB sources CONFIGURE_DEPENDS *.c)

# In other builds the targets are only compiled, so that they keep up with the product.
if(NOT VERBATIM_FUZZ)
  add_library(fuzz_objects OBJECT ${sources})
  return()
endif()

# So the fuzzers learn the words of rules and settings.
target_compile_options(base PRIVATE -fsanitize-coverage=trace-cmp)

# All that any target needs, compiled once. The library's hooks into libc are the sanitizers' here.
file(GLOB_RECURSE product CONFIGURE_DEPENDS ${src}/host/*.c ${src}/socket/*.c
     ${src}/preload/verbs/*.c ${src}/preload/cm/*.c)
list(JOIN targets "|" names)
list(FILTER sources EXCLUDE REGEX "/(${names})\\.c$")
add_library(fuzz_parts STATIC ${sources} ${product} ${src}/cli/view/events.c
            ../support/command.c ../support/netns.c)
target_link_libraries(fuzz_parts PUBLIC config rds sim icrc json-c Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${src}/node/*.c)
add_executable(fuzz-node ${sources})
target_link_libraries(fuzz-node fuzz_parts)

add_custom_target(fuzzers)
foreach(name ${targets})
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} fuzz_parts -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

# Apart, for the sockets and the protocol have names in common.
file(GLOB sources CONFIGURE_DEPENDS ${src}/preload/rds/*.c)
target_sources(fuzz_rds_calls PRIVATE ${sources})
add_dependencies(fuzz_rds_calls fuzz-node)
