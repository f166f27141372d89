# The node has the engine in itself, compiled as for the library, and lies beside that.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ../socket/*.c ../rds/*.c ../host/*.c ../config/*.c
     ../fault/*.c ../cm/*.c ../nic/*.c ../wire/*.c ../base/*.c)
add_executable(node ${sources})
set_target_properties(node PROPERTIES
                      OUTPUT_NAME verbatim-node
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
                      INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
target_compile_definitions(node PRIVATE NIC_BOUND_OPS)
target_compile_options(node PRIVATE -fno-tree-slp-vectorize -ftls-model=initial-exec -fno-plt
                       -fno-semantic-interposition)
target_link_libraries(node PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(preload node)
