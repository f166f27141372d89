# libverbatim.so compiles the layers below it afresh, with link-time optimisation, so that the data
# path inlines from the verb down to the ring. Their static libraries stay plain, for the tests.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     *.c ../socket/*.c ../host/*.c ../config/*.c
     ../fault/*.c ../cm/*.c ../nic/*.c ../wire/*.c ../base/*.c)
add_library(preload SHARED ${sources})
set_target_properties(preload PROPERTIES
                      OUTPUT_NAME verbatim
                      INTERPROCEDURAL_OPTIMIZATION_RELEASE ON
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
target_compile_definitions(preload PRIVATE NIC_BOUND_OPS)
# Vectorising the stores of small structs makes the loads that follow them wait.
target_compile_options(preload PRIVATE -fno-tree-slp-vectorize -ftls-model=initial-exec -fno-plt
                       -fno-semantic-interposition)
# gcc would clear each event with `rep stos`, which waits for all the stores of the copy before it.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_link_options(preload PRIVATE -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
endif()
# The C library's functions stay apart: our own call to free() has to reach the program's allocator.
file(GLOB interposers CONFIGURE_DEPENDS libc/*.c)
set_source_files_properties(${interposers} PROPERTIES COMPILE_OPTIONS -fno-lto)
# ThreadSanitizer calls some of them before it is ready.
if(VERBATIM_SANITIZE MATCHES thread)
  set_source_files_properties(${interposers} ../host/next.c ../host/guard_signals.c
                              PROPERTIES COMPILE_OPTIONS "-fno-lto;-fno-sanitize=thread")
endif()
# It must not need libibverbs: loading the system's copy early breaks programs that bring their own.
# nodelete: its thread and its signal handlers outlive a dlclose().
target_link_options(preload PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/symbols.map
                    LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete)
target_link_libraries(preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
