/*
 * ISA-L, for the ICRC and for --check. It is loaded only by a process that needs it: a library that
 * we brought in at start-up would take the place of a newer one that the program comes with.
 */
#pragma once

#include "base/refusal.h"

int crc_load(struct refusal *why);
