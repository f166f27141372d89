add_library(twins STATIC twins.c)
target_link_libraries(twins PUBLIC verbs_fixture test_support)
