include(preloaded.cmake)

add_library(verbs_fixture STATIC fixture.c fixture_work.c)
target_link_libraries(verbs_fixture PUBLIC ibverbs cmocka Threads::Threads)

foreach(name abi errors events memory objects posting settings sharing threads transfer)
  add_verbs_program(test_verbs_${name} test_${name}.c)
endforeach()
target_link_libraries(test_verbs_abi efa mlx4 mlx5 ${CMAKE_DL_LIBS})

foreach(name abi errors events memory objects posting sharing threads transfer)
  add_preloaded_test(verbs.${name} test_verbs_${name})
endforeach()
foreach(name errors memory posting threads transfer)
  add_preloaded_test(verbs.${name}.rings_only test_verbs_${name} --set cross-memory=off)
endforeach()
# Its leak check would count what the allocator's per-thread cache holds as in use.
set_property(TEST verbs.objects APPEND PROPERTY ENVIRONMENT
             GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
add_preloaded_test(verbs.sharing.infiniband test_verbs_sharing --set link-layer=infiniband)

# These need addresses that the host may not have.
function(add_namespace_test name)
  add_test(NAME ${name} COMMAND ${with_namespaces} ${CMAKE_CURRENT_SOURCE_DIR}/in-namespace ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

set(run $<TARGET_FILE:cli> run --fabric private)
add_namespace_test(verbs.settings ${run} -- $<TARGET_FILE:test_verbs_settings>)
add_namespace_test(verbs.sharing.connectx
                   ${run} --set gid-layout=connectx -- $<TARGET_FILE:test_verbs_sharing>)
add_namespace_test(verbs.rdma-core ${CMAKE_CURRENT_SOURCE_DIR}/rdma-core-suite $<TARGET_FILE:cli>)
