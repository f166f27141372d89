include(../verbs/preloaded.cmake)

add_verbs_program(explore-planted planted.c)

foreach(name command planted)
  add_executable(test_explore_${name} test_${name}.c)
  target_link_libraries(test_explore_${name} test_support cmocka)
  target_compile_definitions(test_explore_${name} PRIVATE PLANTED="$<TARGET_FILE:explore-planted>")
  add_dependencies(test_explore_${name} explore-planted)
  add_test(NAME explore.${name} COMMAND test_explore_${name})
  set_tests_properties(explore.${name} PROPERTIES TIMEOUT 300)
endforeach()
