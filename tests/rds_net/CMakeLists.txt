set(in_network ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network)

function(add_rds_network_test name hosts)
  add_executable(test_rds_net_${name} test_${name}.c hosts.c)
  target_link_libraries(test_rds_net_${name} test_support cmocka)
  add_dependencies(test_rds_net_${name} cli preload node)
  add_test(NAME rds_net.${name}
           COMMAND ${in_network} ${hosts} ${CMAKE_CURRENT_SOURCE_DIR}/two-networks on h1
                   $<TARGET_FILE:cli> run --net eth0 --net eth1 -- $<TARGET_FILE:test_rds_net_${name}>)
  set_tests_properties(rds_net.${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 PROCESSORS 2)
endfunction()

add_rds_network_test(nodes 3)
add_rds_network_test(scale 4)
