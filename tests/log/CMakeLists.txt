set(host ${PROJECT_SOURCE_DIR}/src/host)
add_executable(test_log test_log.c ${host}/log.c ${host}/process.c ${host}/write.c)
target_link_libraries(test_log config cmocka Threads::Threads)
add_core_test(log 60 test_log)
