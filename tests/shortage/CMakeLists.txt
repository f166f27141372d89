include(../verbs/preloaded.cmake)

add_library(shortage_shim SHARED shim.c)
add_verbs_program(test_shortage test_shortage.c referee.c script.c verbs_script.c rds_script.c
                  ../rds_net/hosts.c)
target_link_libraries(test_shortage shortage_shim test_support rdmacm)
target_link_libraries(shortage_shim ${CMAKE_DL_LIBS})
target_compile_definitions(shortage_shim PRIVATE SHIM="$<TARGET_FILE:shortage_shim>")
add_dependencies(test_shortage node)

# A sample of the faults, and those named, which have found bugs. test_shortage.c says how to try all.
function(add_shortage_test name)
  string(REGEX MATCH "^[a-z]+" script ${name})
  if(name MATCHES "hosts")
    set(net --net eth0)
  endif()
  # How many stacks libc keeps depends on how many threads happened to overlap.
  add_test(NAME shortage.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 2 on h1
                   env GLIBC_TUNABLES=glibc.pthread.stack_cache_size=0 $<TARGET_FILE:cli> run
                   --fabric private ${net} -- $<TARGET_FILE:test_shortage> ${script} ${ARGN})
  set_tests_properties(shortage.${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

add_shortage_test(verbs 7 client:sendto:*)
add_shortage_test(verbs.hosts 23)
add_shortage_test(cm 13 client:socket:[12]:* server:allocation:[67]?:once)
add_shortage_test(cm.hosts 23 client:getsockname:* server:epoll_ctl:*)
add_shortage_test(rds 7 *:sendto:* node:sendmsg:* node:recvmsg:*:once)
add_shortage_test(rds.hosts 17 server:socket:1:*)
