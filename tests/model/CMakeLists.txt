function(add_model_check name guard expected)
  add_test(NAME model.stale_ack.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check
           ${CMAKE_CURRENT_SOURCE_DIR}/stale_ack.pml ${guard} ${expected})
  set_tests_properties(model.stale_ack.${name} PROPERTIES TIMEOUT 120)
endfunction()

add_model_check(local LOCAL safe)
add_model_check(wire WIRE safe)
add_model_check(off OFF unsafe)
add_model_check(unacked_only UNACKED unsafe)
