/*
 * The descriptors that we keep among a program's. Daemons close all that they do not know, and the
 * numbers then go to files of theirs, which we must not touch.
 *
 * A hidden descriptor is ours alone, and the program's calls pass it over. A shown one is the
 * program's to close, as a real device's is, and its ticket then tells us so. A forked child may
 * close either kind. All of this is async-signal-safe.
 */
#pragma once

#include "base/base.h"

/* Both give a ticket, and are harmless for -1. */
uint32_t custody_hide(int fd);
uint32_t custody_show(int fd);
/* Whether the number is still the descriptor that the ticket was given for. */
bool custody_holds(int fd, uint32_t ticket);
/* In place of close(). */
void custody_close(int fd);

/* False in a child of vfork(), which has our memory but descriptors of its own. */
bool custody_is_here(void);

/* The rest is for the program's calls. No descriptor in custody has this number or a higher one. */
unsigned custody_end(void);
bool custody_hides(int fd);
/* It is being closed or replaced, by other means than custody_close(). */
void custody_forget(int fd);
