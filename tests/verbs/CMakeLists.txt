include(preloaded.cmake)

add_library(verbs_fixture STATIC fixture.c fixture_work.c)
target_link_libraries(verbs_fixture PUBLIC ibverbs cmocka Threads::Threads)
