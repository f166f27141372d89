include(../verbs/preloaded.cmake)

set(in_network ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network)
add_library(rds_fixture STATIC fixture.c)
target_link_libraries(rds_fixture PUBLIC verbs_fixture)

# Each runs on one host, and again with its receivers on another.
foreach(name async calls deaths descriptors rdma stalls)
  set(program test_rds_sockets_${name})
  add_verbs_program(${program} test_${name}.c)
  target_link_libraries(${program} rds_fixture)
  add_preloaded_test(rds_sockets.${name} ${program})
  add_test(NAME rds_sockets.${name}.hosts
           COMMAND ${in_network} 2 on h1 $<TARGET_FILE:cli> run --fabric private --net eth0 --
                   env RDS_TEST_HOSTS=1 $<TARGET_FILE:${program}>)
  set_tests_properties(rds_sockets.${name}.hosts PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endforeach()
target_link_libraries(test_rds_sockets_async preload)

add_executable(test_rds_sockets_queue test_queue.c ${PROJECT_SOURCE_DIR}/src/socket/queue.c)
target_link_libraries(test_rds_sockets_queue cmocka Threads::Threads)
add_core_test(rds_sockets.queue 120 test_rds_sockets_queue)

add_executable(test_rds_sockets_command test_command.c)
target_link_libraries(test_rds_sockets_command test_support cmocka)
target_compile_definitions(test_rds_sockets_command PRIVATE
  IN_NETWORK="${in_network}" MANUAL="${PROJECT_SOURCE_DIR}/docs")
add_test(NAME rds_sockets.command COMMAND test_rds_sockets_command)
set_tests_properties(rds_sockets.command PROPERTIES TIMEOUT 120)

add_test(NAME examples.rds-async COMMAND rds-async)
set_tests_properties(examples.rds-async PROPERTIES TIMEOUT 60 ENVIRONMENT VERBATIM_FABRIC=private)
