# Small parts of the host layer, each alone.
set(host ${PROJECT_SOURCE_DIR}/src/host)
add_executable(test_host_lock test_lock.c ${host}/lock.c ${host}/system.c)
add_executable(test_host_copy test_copy.c ${host}/copy.c)
foreach(name lock copy)
  target_link_libraries(test_host_${name} base cmocka Threads::Threads)
  add_core_test(host.${name} 120 test_host_${name})
endforeach()
