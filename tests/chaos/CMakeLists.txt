include(../verbs/preloaded.cmake)

add_verbs_program(test_chaos test_chaos.c worker.c verbs_stream.c rds_stream.c remains.c
                  ../rds_net/hosts.c)
target_link_libraries(test_chaos test_support rdmacm)
add_dependencies(test_chaos node)
add_test(NAME chaos
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 2 on h1
                 $<TARGET_FILE:cli> run --fabric private --net eth0 -- $<TARGET_FILE:test_chaos>)
set_tests_properties(chaos PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 PROCESSORS 2)
