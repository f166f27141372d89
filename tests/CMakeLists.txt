# A test that needs no preloading. The target core_tests builds these alone.
add_custom_target(core_tests)
function(add_core_test name timeout program)
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS core TIMEOUT ${timeout})
  add_dependencies(core_tests ${program})
endfunction()

# Each folder here with a CMakeLists.txt is one suite.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
if(CMAKE_CROSSCOMPILING)
  list(FILTER suites EXCLUDE REGEX "/(clients|net)/CMakeLists.txt$") # they need the target's MPI
endif()
include_directories(.)
set(with_namespaces ${CMAKE_CURRENT_SOURCE_DIR}/support/with-namespaces)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
