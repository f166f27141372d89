/* Copies of many kilobytes, between cores. Both have memcpy()'s type, and use next to no stack. */
#pragma once

#include "base/base.h"

/* Below this, memcpy() is as good. */
#define BULK_COPY_MIN 2048

/*
 * A plain vector loop. At these sizes memcpy() uses the string instruction, which on AMD runs at a
 * third of the speed for some pairs of pages.
 */
void *copy_bulk(void *to, const void *from, size_t length);
/* The same with stores that bypass the caches, to a destination that starts a cache line. */
void *copy_streaming(void *to, const void *from, size_t length);
