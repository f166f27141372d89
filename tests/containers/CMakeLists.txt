add_executable(containers-filter filter.c)

add_executable(test_containers test_containers.c)
target_link_libraries(test_containers test_support cmocka)
target_compile_definitions(test_containers PRIVATE
                           FILTER="$<TARGET_FILE:containers-filter>"
                           RDS_EXAMPLE="$<TARGET_FILE:rds-async>"
                           SELF="$<TARGET_FILE:test_containers>"
                           HERE="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(test_containers containers-filter rds-async)
add_test(NAME containers COMMAND test_containers)
set_tests_properties(containers PROPERTIES TIMEOUT 300)
