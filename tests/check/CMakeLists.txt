include(../twins/twins.cmake)

foreach(name buffers queues keys)
  add_twins(check ${name} test_${name}.c)
  # The tests look for their own functions in stacks.
  target_compile_options(test_check_${name} PRIVATE -g -fno-optimize-sibling-calls)
endforeach()
target_link_libraries(test_check_queues preload)

# On the wire an ACK comes later, and may ride behind the answer.
add_test(NAME check.buffers.wire
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 1 sh -c [[on h1 "$@" || exit]] -
                 env VERBATIM_NET=eth0 VERBATIM_SET=local-link=off $<TARGET_FILE:test_check_buffers>)
set_tests_properties(check.buffers.wire PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)

add_executable(test_check_intervals test_intervals.c)
add_executable(test_check_digest test_digest.c ${PROJECT_SOURCE_DIR}/src/host/check/digest.c)
foreach(name intervals digest)
  target_link_libraries(test_check_${name} base cmocka)
  add_core_test(check.${name} 60 test_check_${name})
endforeach()

# A program as users bring it, so the sanitizers of this build do not apply to it.
foreach(program check-misuse check-misuse-asan)
  add_executable(${program} misuse.c)
  target_compile_options(${program} PRIVATE -g -O0 -fno-sanitize=all)
  target_link_options(${program} PRIVATE -fno-sanitize=all)
  target_link_libraries(${program} ibverbs)
endforeach()
target_compile_options(check-misuse-asan PRIVATE -fsanitize=address)
target_link_libraries(check-misuse-asan -fsanitize=address)

add_executable(test_check_command test_command.c)
target_link_libraries(test_check_command test_support cmocka)
target_compile_definitions(test_check_command PRIVATE
                           BUILT="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                           MANUAL="${PROJECT_SOURCE_DIR}/docs/check.md"
                           SOURCE="${CMAKE_CURRENT_SOURCE_DIR}/misuse.c")
add_dependencies(test_check_command check-misuse check-misuse-asan cli preload)
add_test(NAME check.command COMMAND test_check_command)
set_tests_properties(check.command PROPERTIES TIMEOUT 120)

# No false alarm on stock programs. What is skipped is true of them: see docs/check.md.
function(add_checked_clients name cases skipped)
  add_test(NAME check.clients.${name} COMMAND test_clients ${cases})
  set_tests_properties(check.clients.${name} PROPERTIES TIMEOUT 300 PROCESSORS 2
                       ENVIRONMENT "VERBATIM_CHECK=on;VERBATIM_SKIP=${skipped}")
endfunction()

add_checked_clients(clean "@(perftest: @(write|read|atomic), both ways|rdmacm: rping)" "")
add_checked_clients(one-buffer "@(ibv: @(rc|ud|srq)|perftest: @(send|SRQ))" receive-overlap)
add_checked_clients(large
                    "@(ucx: @(tag rendezvous|get)|mpi: *|libfabric: rdm|rdmacm: rstream)"
                    leaks,memlock)
