add_executable(test_config test_config.c)
target_link_libraries(test_config config cmocka)
add_core_test(config 60 test_config)
