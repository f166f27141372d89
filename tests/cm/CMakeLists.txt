add_library(cm_world STATIC world.c)
target_link_libraries(cm_world PUBLIC cm sim cmocka)

foreach(name messages protocol churn)
  add_executable(test_cm_${name} test_${name}.c)
  target_link_libraries(test_cm_${name} cm_world capture)
  add_core_test(cm.${name} 60 test_cm_${name})
endforeach()

include(../verbs/preloaded.cmake)

add_library(cm_ids STATIC ids.c)
target_link_libraries(cm_ids PUBLIC verbs_fixture test_support rdmacm)

foreach(name connections datagrams channels device_file processes addresses)
  add_verbs_program(test_cm_${name} test_${name}.c)
  target_link_libraries(test_cm_${name} cm_ids)
endforeach()

foreach(name connections datagrams channels device_file processes)
  add_preloaded_test(cm.${name} test_cm_${name})
endforeach()

foreach(name connections datagrams)
  add_preloaded_test(cm.${name}.infiniband test_cm_${name} --set link-layer=infiniband)
  add_preloaded_test(cm.${name}.connectx test_cm_${name} --set gid-layout=connectx)
endforeach()

# In a network namespace of its own, so that it knows the host's addresses.
add_test(NAME cm.addresses
         COMMAND ${with_namespaces} unshare --map-root-user --net sh -ec
                 "ip link set lo up
                  for address in 192.0.2.1 2001:db8::1 fe80::1; do ip address add $address dev lo; done
                  exec \"$0\" run --set devices=4 -- \"$1\""
                 $<TARGET_FILE:cli> $<TARGET_FILE:test_cm_addresses>)
set_tests_properties(cm.addresses PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
