# The command finds the library, and both find the RDS node, by their own places in bin and lib.
# Nothing that is installed knows the prefix, so the tree may be moved.
install(TARGETS cli preload EXPORT verbatim
        RUNTIME DESTINATION bin LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS node DESTINATION lib)
install(DIRECTORY ../include/verbatim DESTINATION include)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/verbatim)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE DESTINATION share/doc/verbatim)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME verbatim)

configure_file(verbatim.pc.in verbatim.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/verbatim.pc DESTINATION lib/pkgconfig)

# Not in lib: where /lib is a link to /usr/lib, CMake could take / for the prefix.
include(CMakePackageConfigHelpers)
set_target_properties(cli PROPERTIES EXPORT_NAME command)
set_target_properties(preload PROPERTIES EXPORT_NAME library
                      INTERFACE_LINK_LIBRARIES $<INSTALL_INTERFACE:ibverbs>)
install(EXPORT verbatim NAMESPACE verbatim:: FILE verbatim-config.cmake
        DESTINATION share/cmake/verbatim)
write_basic_package_version_file(verbatim-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/verbatim-config-version.cmake
        DESTINATION share/cmake/verbatim)

function(add_manual_page source name section summary)
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section})
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/manual.awk)
  add_custom_command(OUTPUT ${page} DEPENDS ${source} ${script} VERBATIM
    COMMAND awk -v name=${name} -v section=${section} -v version=${PROJECT_VERSION}
                -v "summary=${summary}" -f ${script} ${source} > ${page})
  target_sources(manual PRIVATE ${page})
  install(FILES ${page} DESTINATION share/man/man${section})
endfunction()

add_custom_target(manual ALL)
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(source ${sources})
  get_filename_component(topic ${source} NAME_WE)
  if(topic STREQUAL usage)
    add_manual_page(${source} verbatim 1 ${PROJECT_DESCRIPTION})
  else()
    add_manual_page(${source} verbatim-${topic} 7 "")
  endif()
endforeach()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The verbatim authors")
set(CPACK_PACKAGE_DESCRIPTION "Unmodified libibverbs, librdmacm and RDS programs run on it with
no RDMA hardware, no kernel module and no root.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# These are opened at run time, where dpkg-shlibdeps does not look.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libdw1, libgcc-s1, libibverbs1")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, libibverbs-dev, perftest")
include(CPack)
