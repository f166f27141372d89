include_guard()

# A cmocka program that has the fixture, and knows nothing of verbatim but through libibverbs.
function(add_verbs_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} verbs_fixture)
  add_dependencies(${name} cli preload)
endfunction()

# Runs a program under `verbatim run`, on a fabric of its own, with any further options.
function(add_preloaded_test name program)
  add_test(NAME ${name}
           COMMAND cli run --fabric private ${ARGN} -- $<TARGET_FILE:${program}>)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endfunction()
