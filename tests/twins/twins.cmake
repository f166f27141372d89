include_guard()

# A table of twins: the test SUITE.NAME, which is the program test_SUITE_NAME.
function(add_twins suite name)
  add_executable(test_${suite}_${name} ${ARGN})
  target_link_libraries(test_${suite}_${name} twins)
  add_dependencies(test_${suite}_${name} cli preload)
  add_test(NAME ${suite}.${name} COMMAND test_${suite}_${name})
  set_tests_properties(${suite}.${name} PROPERTIES TIMEOUT 300)
endfunction()
