include(../twins/twins.cmake)
include(../verbs/preloaded.cmake)

foreach(name calls connections datagrams memory)
  add_twins(explain ${name} test_${name}.c)
endforeach()
add_twins(explain cm test_cm.c)
target_link_libraries(test_explain_cm cm_ids)
# For verbatim_add_rule().
target_link_libraries(test_explain_connections preload)

add_executable(test_explain_codes test_codes.c)
target_link_libraries(test_explain_codes nic cmocka)
target_compile_definitions(test_explain_codes PRIVATE
                           MANUAL="${PROJECT_SOURCE_DIR}/docs/explanations.md")
add_core_test(explain.codes 60 test_explain_codes)

add_executable(test_explain_debuggers test_debuggers.c)
target_link_libraries(test_explain_debuggers preload verbs_fixture)
add_preloaded_test(explain.debuggers test_explain_debuggers --set break-on=error)

# On h1, with each child on h2.
function(add_two_host_test name)
  add_test(NAME explain.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 2
                                        on h1 env FIXTURE_CHILD_HOST=h2 ${ARGN})
  set_tests_properties(explain.${name} PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endfunction()

add_verbs_program(test_explain_network test_network.c)
target_link_libraries(test_explain_network twins)
add_two_host_test(network $<TARGET_FILE:test_explain_network>)
add_two_host_test(debuggers.wire $<TARGET_FILE:cli> run --net eth0 --set break-on=error --
                  $<TARGET_FILE:test_explain_debuggers> "*stopped*")
