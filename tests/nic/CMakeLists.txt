file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_nic ${sources})
target_link_libraries(test_nic sim capture)
target_link_options(test_nic PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=reallocarray)
add_test(NAME nic COMMAND test_nic)
set_tests_properties(nic PROPERTIES LABELS core TIMEOUT 120)
