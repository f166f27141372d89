set(src ${PROJECT_SOURCE_DIR}/src)
add_compile_definitions(FUZZ_NODE="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fuzz-node")
set(targets packets datagrams cm replay rds rds_calls rdma_cm verbs rules settings traces)
# A few seconds for each, in CI.
set(runs 3000 1500 30000 2000 2000 1000 2000 2000 10000 10000 20000)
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
foreach(name count IN ZIP_LISTS targets runs)
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} fuzz_parts -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})

  file(GLOB seeds seeds/${name}/*)
  list(JOIN seeds "," seeds)
  list(TRANSFORM seeds PREPEND -seed_inputs=)
  add_test(NAME fuzz.${name} COMMAND fuzz_${name} -seed=1 -runs=${count} -len_control=0
           -max_len=400 -verbosity=0 ${seeds})
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 240)
endforeach()

# Apart, for the sockets and the protocol have names in common.
file(GLOB sources CONFIGURE_DEPENDS ${src}/preload/rds/*.c)
target_sources(fuzz_rds_calls PRIVATE ${sources})
add_dependencies(fuzz_rds_calls fuzz-node)
