include(../verbs/preloaded.cmake)

function(add_network_test name)
  add_test(NAME net.${name} COMMAND ${ARGN})
  set_tests_properties(net.${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 PROCESSORS 2)
endfunction()

set(in_network ${CMAKE_CURRENT_SOURCE_DIR}/in-network)
set(on_h1 on h1 $<TARGET_FILE:cli> run --net eth0)

add_executable(test_net_diagnosis test_diagnosis.c)
target_link_libraries(test_net_diagnosis test_support cmocka)
target_compile_definitions(test_net_diagnosis PRIVATE IN_NETWORK="${in_network}")
foreach(group ping option port cm)
  add_network_test(${group} ${in_network} 0 $<TARGET_FILE:test_net_diagnosis> "${group}:*")
  # These mostly wait.
  set_tests_properties(net.${group} PROPERTIES PROCESSORS 1)
endforeach()

add_executable(test_net_programs test_programs.c)
target_link_libraries(test_net_programs test_support cmocka)
target_compile_definitions(test_net_programs PRIVATE MPI_JOB="$<TARGET_FILE:mpi-job>")
add_dependencies(test_net_programs mpi-job)
add_network_test(programs ${in_network} 2 $<TARGET_FILE:test_net_programs>)

add_verbs_program(test_net_sharing test_sharing.c hosts.c)
target_link_libraries(test_net_sharing test_support)
add_network_test(sharing ${in_network} 3 ${on_h1} -- $<TARGET_FILE:test_net_sharing>)

add_verbs_program(test_net_traffic test_traffic.c hosts.c)
target_link_libraries(test_net_traffic test_support)
add_network_test(traffic ${in_network} 9 ${on_h1} --set socket-buffer=212992 --
                 $<TARGET_FILE:test_net_traffic>)
add_network_test(weights ${in_network} 2 ${on_h1} --set tx-policy=weighted,qp-weights=3:1 --
                 $<TARGET_FILE:test_net_traffic> weighted)

# The tests of every byte, with the second process on another host.
set(transfer ${on_h1} -- env FIXTURE_CHILD_HOST=h2 $<TARGET_FILE:test_verbs_transfer>)
add_network_test(transfer ${in_network} 2 ${transfer} "*, two processes")
add_network_test(transfer.loss_1 ${in_network} 2 impaired "loss 1" ${transfer} "*RC, ibv_*, two*")
add_network_test(transfer.loss_10 ${in_network} 2 impaired "loss 10" ${transfer} "RC, ibv_wr*two*")
add_network_test(transfer.reordered ${in_network} 2 impaired reorder ${transfer} "RC, ibv_*, two*")

add_network_test(threads ${in_network} 2 ${on_h1} --set local-link=off --
                 env FIXTURE_CHILD_HOST=h2 $<TARGET_FILE:test_link_threads>)
set_tests_properties(net.threads PROPERTIES RUN_SERIAL ON)

add_verbs_program(test_net_farewell test_farewell.c)
target_link_libraries(test_net_farewell cm_ids)
add_network_test(farewell ${in_network} 2 ${on_h1} -- env FIXTURE_CHILD_HOST=h2
                 $<TARGET_FILE:test_net_farewell>)
