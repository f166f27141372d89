/*
 * For the targets that have the whole library in them, less its hooks into libc. They run on a
 * host of their own, so that whatever address an input names, nothing can leave.
 */
#pragma once

#include "fuzz.h"
#include "support/netns.h"

#define MEMORY_SIZE (4 * 4096)

extern struct netns hosts[2];
/* All that inputs may point to: guard bytes, MEMORY_SIZE bytes from here on, and a large hole. */
extern uint8_t *memory;

/* Moves to the first host. The caller's VERBATIM_* variables stay in force. */
void hosted_start(const char *settings);
/* Lets the engine take what has arrived, and send what is ready. */
void hosted_drive(void);
/* After each input: the guard bytes are intact. */
void hosted_check(void);
/* As the hook on close() would. */
void hosted_close_channel(int fd);

/* A place for @length bytes: mostly in the memory, sometimes across its end or in the hole. */
uint8_t *take_place(struct input *input, size_t length);
