# Each example checks its own steps. It runs on the local link, and on the wire.
function(add_example_test name settings program)
  set(run $<TARGET_FILE:cli> run --fabric private --set ${settings})
  add_test(NAME examples.${name} COMMAND ${run} -- $<TARGET_FILE:${program}> ${ARGN})
  add_test(NAME examples.${name}.wire
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 1 on h1
                   ${run} --net eth0 --set local-link=off -- $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(examples.${name} examples.${name}.wire PROPERTIES TIMEOUT 120)
  set_tests_properties(examples.${name}.wire PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

foreach(name fetch-and-add fifo memory-error page-stall reset-in-flight shared-vector srq-storm)
  add_example_test(${name} stale-guard=on ${name})
endforeach()
add_example_test(page-stall.rnr page-fault=rnr page-stall)
add_example_test(stale-ack.on packet-lifetime=2000 stale-ack on)
add_example_test(stale-ack.off stale-guard=off stale-ack off)

include(../verbs/preloaded.cmake)
add_executable(test_device test_device.c)
target_link_libraries(test_device preload verbs_fixture)
add_preloaded_test(device test_device --set vector-policy=priority,cq-weights=1:2)
