include(../verbs/preloaded.cmake)

add_executable(test_replay test_replay.c)
target_link_libraries(test_replay sim cmocka)
add_executable(test_icrc test_icrc.c)
target_link_libraries(test_icrc capture icrc)
add_executable(test_sorting test_sorting.c)
target_link_libraries(test_sorting wire cmocka)
foreach(name replay icrc sorting)
  add_core_test(udp.${name} 60 test_${name})
endforeach()

add_executable(with_hosts with_hosts.c)
target_link_libraries(with_hosts test_support)

foreach(name stranger sockets)
  add_executable(test_${name} test_${name}.c meeting.c sick_socket.c stranger.c)
  target_link_libraries(test_${name} preload verbs_fixture icrc test_support)
endforeach()
add_verbs_program(test_lossy test_lossy.c stranger.c)
target_link_libraries(test_lossy icrc test_support)

function(add_wire_test name program settings)
  add_test(NAME udp.${name}
           COMMAND with_hosts $<TARGET_FILE:cli> run --fabric private --net wire0
                   --set socket-buffer=212992,${settings} -- $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(udp.${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endfunction()

# With link replay on, a peer that knows nothing of it must see no difference.
foreach(name stranger sockets)
  add_wire_test(${name} test_${name} link-replay=off)
  add_wire_test(${name}-replay test_${name} link-replay=on)
endforeach()
add_wire_test(lossy test_lossy local-link=off)
add_wire_test(lossy-replay test_lossy local-link=off,link-replay=on replay)
