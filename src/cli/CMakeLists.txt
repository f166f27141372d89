add_executable(cli inject.c main.c ping.c probe.c program.c run.c supervise.c
               explore/aims.c explore/command.c explore/report.c explore/schedule.c
               explore/search.c explore/shrink.c explore/trial.c
               ../host/process.c ../host/registry.c ../host/system.c)
set_target_properties(cli PROPERTIES OUTPUT_NAME verbatim)
target_link_libraries(cli PRIVATE config icrc Threads::Threads)
