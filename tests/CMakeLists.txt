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
