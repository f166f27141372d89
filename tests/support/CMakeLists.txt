add_library(test_support STATIC command.c netns.c sandbox.c shell_case.c tcp.c)
target_include_directories(test_support PUBLIC ..)
target_compile_definitions(test_support PUBLIC VERBATIM_COMMAND="$<TARGET_FILE:cli>")
add_dependencies(test_support cli)
