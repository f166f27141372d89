add_executable(cli main.c ping.c probe.c program.c run.c)
set_target_properties(cli PROPERTIES OUTPUT_NAME verbatim)
target_link_libraries(cli PRIVATE config icrc)
