find_package(MPI REQUIRED COMPONENTS C)
add_executable(mpi-job mpi_job.c)
target_link_libraries(mpi-job MPI::MPI_C)

add_executable(test_clients test_clients.c cases.c)
target_link_libraries(test_clients test_support cmocka)
foreach(group ibv perftest)
  add_test(NAME clients.${group} COMMAND test_clients "${group}:*")
  set_tests_properties(clients.${group} PROPERTIES TIMEOUT 300 PROCESSORS 2
    ENVIRONMENT "BUILT=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endforeach()
