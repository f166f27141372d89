include(../twins/twins.cmake)

add_twins(explain memory test_memory.c)
