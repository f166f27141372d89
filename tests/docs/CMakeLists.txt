add_executable(test_docs test_docs.c)
target_link_libraries(test_docs test_support cmocka)
target_compile_definitions(test_docs PRIVATE
                           SOURCE="${PROJECT_SOURCE_DIR}" TRAFFIC="$<TARGET_FILE:faults-traffic>")
add_dependencies(test_docs faults-traffic preload)
add_test(NAME docs COMMAND ${with_namespaces} $<TARGET_FILE:test_docs>)
set_tests_properties(docs PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
