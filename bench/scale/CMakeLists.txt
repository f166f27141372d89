# tests/scale runs the same workloads, and asserts on their memory.
add_library(scale_workloads STATIC connections.c group.c message.c processes.c qps.c rates.c
            regions.c sockets.c verbs.c)
target_include_directories(scale_workloads PUBLIC ..)
target_link_libraries(scale_workloads PUBLIC bench_figures rdmacm ibverbs test_support Threads::Threads)
add_dependencies(scale_workloads preload)

add_executable(bench-scale bystander.c main.c table.c)
target_link_libraries(bench-scale PRIVATE scale_workloads ${CMAKE_DL_LIBS})
