# A layer is a folder, built as a static library that links the layers below it.
function(add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_layer(base)
add_layer(wire base)
add_layer(nic wire)
add_layer(cm nic)
add_layer(fault cm)
add_layer(config fault)
add_layer(rds cm)

# ISA-L is for those who use the ICRC, and not for all who use the wire layer.
add_library(icrc INTERFACE)
target_link_libraries(icrc INTERFACE wire isal)

if(VERBATIM_TESTS)
  add_layer(sim fault)
endif()

add_subdirectory(cli)
add_subdirectory(preload)
add_subdirectory(node)
