include(../verbs/preloaded.cmake)

add_executable(test_address_map test_address_map.c)
target_link_libraries(test_address_map nic cmocka Threads::Threads)
add_core_test(scale.address-map 60 test_address_map)

add_executable(test_scale test_scale.c)
target_link_libraries(test_scale scale_workloads cmocka)
add_preloaded_test(scale.workloads test_scale)
set_tests_properties(scale.workloads PROPERTIES TIMEOUT 300 PROCESSORS 2)
