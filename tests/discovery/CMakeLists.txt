include(../verbs/preloaded.cmake)

add_verbs_program(test_discovery_files test_files.c)
add_preloaded_test(discovery.files test_discovery_files --quiet --set devices=2)

add_library(plugin MODULE plugin.c)
set_target_properties(plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(test_discovery_dlopen test_dlopen.c)
target_link_libraries(test_discovery_dlopen cmocka)
# A RUNPATH serves its own object alone, where an RPATH would serve the wrapper too.
target_link_options(test_discovery_dlopen PRIVATE
                    LINKER:--enable-new-dtags,-rpath,${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(test_discovery_dlopen cli preload plugin)
add_preloaded_test(discovery.dlopen test_discovery_dlopen)

add_executable(test_discovery_tools test_tools.c)
target_link_libraries(test_discovery_tools test_support cmocka)
add_dependencies(test_discovery_tools preload)
add_test(NAME discovery.tools COMMAND test_discovery_tools)
set_tests_properties(discovery.tools PROPERTIES TIMEOUT 120)
