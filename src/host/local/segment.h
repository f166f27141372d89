/* Memfds, mapped whole. */
#pragma once

#include "base/refusal.h"

/* Shared memory that no child inherits and no core dump holds. */
int segment_create(const char *name, size_t size, int *fd, void **memory, struct refusal *why);
/* Maps all of a peer's segment, which must have @least bytes. NULL on failure. */
void *segment_map(int fd, size_t least, size_t *size);
/* Harmless for NULL. */
void segment_unmap(void *memory, size_t size);
