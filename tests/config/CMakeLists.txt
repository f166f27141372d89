add_executable(test_config test_config.c)
target_link_libraries(test_config config cmocka)
add_test(NAME config COMMAND test_config)
set_tests_properties(config PROPERTIES LABELS core TIMEOUT 60)
