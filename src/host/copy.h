/* Copies of many kilobytes, between cores. All have memcpy()'s type, and use next to no stack. */
#pragma once

#include "base/base.h"

/* Below this, memcpy() is as good. */
#define BULK_COPY_MIN 2048

/* The string instruction, which can take whole lines over without reading them first. */
void *copy_string(void *to, const void *from, size_t length);
/* A plain vector loop. */
void *copy_vector(void *to, const void *from, size_t length);
/* The same with stores that bypass the caches, to a destination that starts a cache line. */
void *copy_streaming(void *to, const void *from, size_t length);
