# Copies ${input} to ${output}, with ${replacement} in the one place where ${original} stands.
file(READ ${input} text)
string(FIND "${text}" "${original}" first)
string(FIND "${text}" "${original}" last REVERSE)
if(first EQUAL -1 OR NOT first EQUAL last)
  message(FATAL_ERROR "${input} no longer has `${original}` exactly once. "
                      "Update its add_mutant() in tests/sim/CMakeLists.txt.")
endif()
string(REPLACE "${original}" "${replacement}" text "${text}")
file(WRITE ${output} "${text}")
