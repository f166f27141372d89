add_library(fragile STATIC fragile.c)

# The guard and the signal interposers alone, linked into the test.
set(source ${PROJECT_SOURCE_DIR}/src)
add_library(guard_alone OBJECT ${source}/host/guard.c ${source}/host/guard_signals.c
            ${source}/host/copy.c ${source}/host/habit.c ${source}/host/system.c
            ${source}/base/refusal.c ${source}/host/next.c ${source}/preload/libc/signals.c)
foreach(name access signals)
  add_executable(test_guard_${name} test_${name}.c)
  target_link_libraries(test_guard_${name} guard_alone fragile cmocka Threads::Threads)
  add_core_test(guard.${name} 60 test_guard_${name})
endforeach()
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_guard_signals PRIVATE EMULATED)
endif()

# The rest goes through the verbs.
include(../verbs/preloaded.cmake)
add_library(mishap STATIC mishap.c)
target_link_libraries(mishap fragile verbs_fixture)

foreach(name faults reuse)
  add_verbs_program(test_guard_${name} test_${name}.c)
  add_preloaded_test(guard.${name} test_guard_${name} --quiet)
  add_preloaded_test(guard.${name}.rings test_guard_${name} --quiet --set cross-memory=off)
endforeach()
target_link_libraries(test_guard_faults mishap)
add_verbs_program(test_guard_allocator test_allocator.c)
add_preloaded_test(guard.allocator test_guard_allocator)

add_executable(sanitized_guest guest.c)
target_compile_options(sanitized_guest PRIVATE -fsanitize=address)
target_link_libraries(sanitized_guest mishap -fsanitize=address)
add_executable(threaded_guest threaded_guest.c)
# No other sanitizer goes with this one.
set_target_properties(threaded_guest PROPERTIES COMPILE_OPTIONS "-Wall;-fsanitize=thread"
                      LINK_OPTIONS -fsanitize=thread)
target_sources(threaded_guest PRIVATE ../verbs/fixture.c ../verbs/fixture_work.c)
target_link_libraries(threaded_guest ibverbs cmocka Threads::Threads)
add_library(java_guest MODULE guest.c)
target_link_libraries(java_guest mishap)

add_executable(test_guard_runtimes test_runtimes.c)
target_link_libraries(test_guard_runtimes test_support cmocka)
target_compile_definitions(test_guard_runtimes PRIVATE
                           SANITIZED_GUEST="$<TARGET_FILE:sanitized_guest>"
                           THREADED_GUEST="$<TARGET_FILE:threaded_guest>"
                           JAVA_GUEST="$<TARGET_FILE:java_guest>"
                           JAVA_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}/Faults.java")
add_dependencies(test_guard_runtimes preload sanitized_guest threaded_guest java_guest)
add_test(NAME guard.runtimes COMMAND test_guard_runtimes)
set_tests_properties(guard.runtimes PROPERTIES TIMEOUT 120)

add_verbs_program(test_guard_hooks test_hooks.c)
# Linked, not opened: UCX then comes after libc, and its search for munmap() starts over with us.
target_link_libraries(test_guard_hooks -Wl,--no-as-needed -l:libucs.so.0)
add_preloaded_test(guard.hooks test_guard_hooks --quiet)
