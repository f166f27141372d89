if(NOT TARGET test_support)
  add_subdirectory(../tests/support support)
endif()
find_package(MPI REQUIRED COMPONENTS C)

add_library(bench_figures STATIC distance.c figures.c)
target_include_directories(bench_figures PUBLIC .)
target_link_libraries(bench_figures PUBLIC Threads::Threads)

add_executable(bench cliffs.c main.c measure.c plan.c report.c rows.c stock.c)
target_link_libraries(bench PRIVATE bench_figures test_support)
target_compile_definitions(bench PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

add_library(bench_meter OBJECT meter/batch.c meter/main.c meter/meeting.c meter/words.c)
target_link_libraries(bench_meter PUBLIC bench_figures)

# A program for each carrier, so that one library's hooks and threads do not touch another's figures.
function(add_carrier name)
  add_executable(bench-${name} carriers/${name}.c)
  target_link_libraries(bench-${name} PRIVATE bench_meter ${ARGN})
  add_dependencies(bench bench-${name})
endfunction()
add_carrier(connect rdmacm ibverbs)
add_carrier(line)
add_carrier(memcpy)
add_carrier(mpi MPI::MPI_C)
add_carrier(rds preload)
add_carrier(socket rdmacm)
add_carrier(ucx ucp ucs)
add_carrier(udp icrc)
add_carrier(verbs rdmacm ibverbs)
target_sources(bench-connect PRIVATE carriers/cm.c)
target_sources(bench-verbs PRIVATE carriers/cm.c carriers/queues.c)

if(VERBATIM_TESTS)
  # A row for each program, to show that it still runs and that its figure is still found.
  add_test(NAME bench COMMAND ${PROJECT_SOURCE_DIR}/tests/support/with-namespaces $<TARGET_FILE:bench>
                              --time 1 --unpinned self/two-threads/8 host/ib_send_bw/64K
                              host/connect host/rds-queue/8 host/rds_lat wire/mpi-lat wire/rsocket/64K
                              wire/read-sweep/4?)
  set_tests_properties(bench PROPERTIES TIMEOUT 120 PROCESSORS 2 SKIP_RETURN_CODE 77)
endif()

add_subdirectory(scale)
