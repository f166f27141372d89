# A project of its own, to copy. It needs verbatim installed: see docs/ci.md.
cmake_minimum_required(VERSION 3.20)
project(my-tests CXX)

find_package(GTest REQUIRED)
find_package(verbatim 0.1 REQUIRED)
include(GoogleTest)
enable_testing()

add_executable(my-tests tests.cpp)
target_link_libraries(my-tests verbatim::library rdmacm GTest::gtest_main)
gtest_discover_tests(my-tests PROPERTIES ENVIRONMENT VERBATIM_FABRIC=private)
