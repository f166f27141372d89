include(../verbs/preloaded.cmake)

set(in_network ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network)
add_library(trust_names OBJECT names.c)

foreach(name builds descriptors limits packets users)
  add_verbs_program(test_trust_${name} test_${name}.c)
  target_link_libraries(test_trust_${name} cm_ids trust_names)
endforeach()
add_preloaded_test(trust.descriptors test_trust_descriptors)

# In a network namespace, all the sockets that these see are their own.
foreach(name builds limits users)
  add_test(NAME trust.${name} COMMAND ${in_network} 0 $<TARGET_FILE:cli> run --fabric private --
           $<TARGET_FILE:test_trust_${name}>)
  set_tests_properties(trust.${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endforeach()

# The shell stays, since the switch would go with its last process.
foreach(replay off on)
  add_test(NAME trust.packets.replay_${replay}
           COMMAND ${in_network} 1 sh -c [[on h1 "$@" || exit]] -
                   $<TARGET_FILE:cli> run --net eth0 --set local-link=off,link-replay=${replay} --
                   valgrind --quiet --error-exitcode=9 --fair-sched=yes
                   $<TARGET_FILE:test_trust_packets>)
  set_tests_properties(trust.packets.replay_${replay} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
