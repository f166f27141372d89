add_library(fragile STATIC fragile.c)

# The guard and the signal interposers alone, linked into the test.
set(source ${PROJECT_SOURCE_DIR}/src)
add_library(guard_alone OBJECT ${source}/host/guard.c ${source}/host/guard_signals.c
            ${source}/host/next.c ${source}/preload/libc/signals.c)
foreach(name access signals)
  add_executable(test_guard_${name} test_${name}.c)
  target_link_libraries(test_guard_${name} guard_alone fragile cmocka Threads::Threads)
  add_test(NAME guard.${name} COMMAND test_guard_${name})
  set_tests_properties(guard.${name} PROPERTIES LABELS core TIMEOUT 60)
endforeach()
