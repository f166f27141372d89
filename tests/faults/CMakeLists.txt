include(../verbs/preloaded.cmake)
enable_language(CXX)

add_executable(test_faults_language test_language.c)
target_link_libraries(test_faults_language config cmocka)
target_compile_definitions(test_faults_language PRIVATE
                           MANUAL="${PROJECT_SOURCE_DIR}/docs/faults.md")
add_core_test(faults.language 60 test_faults_language)

# These link the library, as a user's tests would.
foreach(name packets keys device verbs cm)
  add_executable(test_faults_${name} test_${name}.c)
  target_link_libraries(test_faults_${name} preload cm_ids)
  add_preloaded_test(faults.${name} test_faults_${name})
endforeach()
target_link_libraries(test_faults_verbs fault)

# The shell stays, since the switch would go with its last process.
foreach(name packets keys device cm)
  add_test(NAME faults.${name}.wire
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network 1 sh -c [[on h1 "$@" || exit]] -
                   $<TARGET_FILE:cli> run --net eth0 --set local-link=off --
                   $<TARGET_FILE:test_faults_${name}>)
  set_tests_properties(faults.${name}.wire PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endforeach()

add_executable(faults-cxx cxx.cpp)
target_link_libraries(faults-cxx preload ibverbs)

add_executable(faults-traffic traffic.c)
target_link_libraries(faults-traffic verbs_fixture)

add_executable(faults-icrc icrc.c)
target_link_libraries(faults-icrc icrc pcap)

add_executable(test_faults_command test_command.c)
target_link_libraries(test_faults_command test_support cmocka)
target_compile_definitions(test_faults_command PRIVATE BUILT="$<TARGET_FILE_DIR:faults-traffic>"
                           IN_NETWORK="${CMAKE_CURRENT_SOURCE_DIR}/../net/in-network")
add_dependencies(test_faults_command preload faults-cxx faults-icrc faults-traffic)
add_test(NAME faults.command COMMAND test_faults_command)
set_tests_properties(faults.command PROPERTIES TIMEOUT 300)
