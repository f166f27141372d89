find_package(MPI REQUIRED COMPONENTS C)
add_executable(mpi-job mpi_job.c)
target_link_libraries(mpi-job MPI::MPI_C)

add_executable(test_clients test_clients.c cases.c)
target_link_libraries(test_clients test_support cmocka)
target_compile_definitions(test_clients PRIVATE MPI_JOB="$<TARGET_FILE:mpi-job>")
foreach(group ibv perftest rdmacm qperf ucx libfabric mpi)
  add_test(NAME clients.${group} COMMAND test_clients "${group}:*")
  set_tests_properties(clients.${group} PROPERTIES TIMEOUT 300 PROCESSORS 2)
endforeach()

# On a bad network. The cases that move gigabytes are left to a run by hand.
set(rules "drop rate=2% optional\nduplicate rate=2% optional\nreorder rate=2% optional")
foreach(group ibv perftest rdmacm qperf ucx libfabric mpi)
  add_test(NAME clients.${group}.lossy
           COMMAND test_clients "${group}:!(*all sizes|*by LID)" ${rules})
  set_tests_properties(clients.${group}.lossy PROPERTIES TIMEOUT 300 PROCESSORS 2)
endforeach()
