add_executable(cli inject.c main.c ping.c probe.c program.c run.c supervise.c
               explore/aims.c explore/command.c explore/report.c explore/schedule.c
               explore/search.c explore/shrink.c explore/trial.c
               stat/ask.c stat/json.c stat/node.c stat/sample.c stat/stat.c stat/tables.c stat/top.c
               view/events.c view/view.c
               rds.c ../socket/launch.c ../socket/report.c ../socket/request.c
               ../host/process.c ../host/registry.c ../host/system.c)
set_target_properties(cli PROPERTIES OUTPUT_NAME verbatim)
target_link_libraries(cli PRIVATE config icrc json-c ncursesw Threads::Threads)

# The assembler includes the page's source files.
file(GLOB page CONFIGURE_DEPENDS view/*.html view/*.css view/*.js)
set_source_files_properties(view/view.c PROPERTIES OBJECT_DEPENDS "${page}"
                            COMPILE_DEFINITIONS PAGE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/view")
