include(preloaded.cmake)

add_library(verbs_fixture STATIC fixture.c fixture_work.c)
target_link_libraries(verbs_fixture PUBLIC ibverbs cmocka Threads::Threads)

foreach(name abi errors events memory objects posting settings sharing threads transfer)
  add_verbs_program(test_verbs_${name} test_${name}.c)
  add_preloaded_test(verbs.${name} test_verbs_${name})
endforeach()
target_link_libraries(test_verbs_abi efa mlx4 mlx5 ${CMAKE_DL_LIBS})

foreach(name errors memory posting threads transfer)
  add_preloaded_test(verbs.${name}.rings_only test_verbs_${name} --set cross-memory=off)
endforeach()
add_preloaded_test(verbs.sharing.infiniband test_verbs_sharing --set link-layer=infiniband)
add_preloaded_test(verbs.sharing.connectx test_verbs_sharing --set gid-layout=connectx)

add_test(NAME verbs.rdma-core
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rdma-core-suite $<TARGET_FILE:cli>)
set_tests_properties(verbs.rdma-core PROPERTIES TIMEOUT 300)
