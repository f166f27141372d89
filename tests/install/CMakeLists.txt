add_executable(test_install test_install.c)
target_link_libraries(test_install test_support cmocka)
target_compile_definitions(test_install PRIVATE
                           BUILD="${PROJECT_BINARY_DIR}" SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(test_install manual preload)
add_test(NAME install COMMAND test_install)
set_tests_properties(install PROPERTIES TIMEOUT 300)
