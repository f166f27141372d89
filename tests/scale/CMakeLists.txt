include(../verbs/preloaded.cmake)

add_executable(test_address_map test_address_map.c)
target_link_libraries(test_address_map nic cmocka Threads::Threads)
add_test(NAME scale.address-map COMMAND test_address_map)
set_tests_properties(scale.address-map PROPERTIES LABELS core TIMEOUT 60)

add_executable(test_scale test_scale.c)
target_link_libraries(test_scale scale_workloads cmocka)
add_preloaded_test(scale.workloads test_scale)
set_tests_properties(scale.workloads PROPERTIES TIMEOUT 300 PROCESSORS 2)
