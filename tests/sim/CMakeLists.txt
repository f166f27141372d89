add_executable(test_network test_network.c)
target_link_libraries(test_network sim cmocka)
add_core_test(sim.network 60 test_network)

add_library(workload_objects OBJECT arena.c faults.c main.c model.c plan.c program.c world.c)

add_executable(workload)
target_link_libraries(workload workload_objects sim)
add_core_test(sim.workload 240 workload 1 600)

# A seed is of use only if it does the same in another process, at other addresses.
add_test(NAME sim.replay COMMAND sh -ec
  [[for seed in $(seq 20); do first=$("$@" $seed); [ "$first" = "$("$@" $seed)" ]; done]]
  - ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:workload>)
set_tests_properties(sim.replay PROPERTIES LABELS core TIMEOUT 120)

# The workload, on an engine with one deliberate fault, must fail the check that is meant for it.
# The changed copy of the source is linked first, so the library's own is never pulled in.
function(add_mutant name check source original replacement)
  set(sound ${PROJECT_SOURCE_DIR}/src/nic/${source})
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/mutate.cmake)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${sound} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -Dinput=${sound} -Doutput=${name}.c "-Doriginal=${original}"
            "-Dreplacement=${replacement}" -P ${script})
  add_executable(mutant_${name} ${name}.c)
  target_link_libraries(mutant_${name} workload_objects sim)
  add_core_test(sim.mutant.${name} 240 mutant_${name} 1 600)
  set_tests_properties(sim.mutant.${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "^seed [0-9]+ fails the check \"${check}\".*\nreplay it with")
endfunction()

add_mutant(write_jumps_a_gap "once and in order" responder.c
  "unlikely(ahead > 0)"
  "ahead > 0 && (header->operation != OP_WRITE || !header->length || responder->is_mid_message || (header->flags & (PACKET_FIRST | PACKET_IMMEDIATE)) != PACKET_FIRST)")
add_mutant(duplicate_atomic_runs "atomic runs once" responder.c
  "unlikely(ahead < 0)"
  "ahead < 0 && (header->operation != OP_FETCH_ADD || responder->is_mid_message || responder->replies_owed)")
add_mutant(fence_is_ignored "intact" requester.c
  "wqe->flags & IBV_SEND_FENCE"
  "false")
add_mutant(flush_stops_early "ends once" completion.c
  "while (take_receive(qp, NULL))"
  "if (take_receive(qp, NULL))")
add_mutant(write_passes_the_end "within bounds" dma.c
  "cause = key_check(key, access)"
  "cause = key_check(key, &(struct access){ access->key, access->pd, access->rights, access->address, access->length - (access->rights == IBV_ACCESS_REMOTE_WRITE) })")
