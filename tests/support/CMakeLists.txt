add_library(test_support STATIC command.c holdings.c netns.c sandbox.c shell_case.c tcp.c)
target_include_directories(test_support PUBLIC ..)
target_compile_definitions(test_support PUBLIC VERBATIM_COMMAND="$<TARGET_FILE:cli>")
target_compile_definitions(test_support PRIVATE
                           WITH_NAMESPACES="${CMAKE_CURRENT_SOURCE_DIR}/with-namespaces")
add_dependencies(test_support cli)
