file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_nic ${sources})
target_link_libraries(test_nic sim capture)
target_link_options(test_nic PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=reallocarray)
add_core_test(nic 120 test_nic)
