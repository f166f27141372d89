include(../verbs/preloaded.cmake)

add_library(link_harness OBJECT harness.c confinement.c traffic.c)
target_link_libraries(link_harness PUBLIC verbs_fixture)

foreach(name deaths direct fabric footprint ordering privileged progress stops threads)
  add_verbs_program(test_link_${name} test_${name}.c)
  target_link_libraries(test_link_${name} link_harness)
  # The library must find the tests' process_vm_writev() and malloc() before libc's.
  set_target_properties(test_link_${name} PROPERTIES ENABLE_EXPORTS ON)
  add_preloaded_test(link.${name} test_link_${name})
endforeach()

# Threads contend for a lock only while each has a core.
set_tests_properties(link.threads PROPERTIES RUN_SERIAL ON)

add_verbs_program(test_link_channels test_channels.c)
target_link_libraries(test_link_channels link_harness)
add_preloaded_test(link.channels test_link_channels --set cross-memory=off)

# The same again wherever cross-process copies are not to be had. See confinement.h.
foreach(name deaths ordering progress stops)
  add_preloaded_test(link.${name}.rings_only test_link_${name} --set cross-memory=off)
  add_preloaded_test(link.${name}.EPERM test_link_${name})
  add_preloaded_test(link.${name}.ENOSYS test_link_${name})
  add_test(NAME link.${name}.pid_namespaces
           COMMAND ${with_namespaces} unshare --map-root-user --pid --kill-child --mount-proc
                   $<TARGET_FILE:cli> run --fabric private -- $<TARGET_FILE:test_link_${name}>)
  set_tests_properties(link.${name}.pid_namespaces PROPERTIES SKIP_RETURN_CODE 77)
  foreach(confinement rings_only EPERM ENOSYS pid_namespaces)
    set_tests_properties(link.${name}.${confinement}
                         PROPERTIES TIMEOUT 120 ENVIRONMENT CONFINEMENT=${confinement})
  endforeach()
endforeach()
target_sources(test_link_deaths PRIVATE ../trust/names.c)
target_sources(test_link_threads PRIVATE ../udp/sick_socket.c)
