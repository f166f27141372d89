add_library(cm_world STATIC world.c)
target_link_libraries(cm_world PUBLIC cm sim cmocka)

foreach(name messages protocol churn)
  add_executable(test_cm_${name} test_${name}.c)
  target_link_libraries(test_cm_${name} cm_world capture)
  add_test(NAME cm.${name} COMMAND test_cm_${name})
  set_tests_properties(cm.${name} PROPERTIES LABELS core TIMEOUT 60)
endforeach()
