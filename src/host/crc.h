/*
 * ISA-L, for the ICRC. It is loaded only by a process that has packets to seal: a library that
 * we brought in at start-up would take the place of a newer one that the program comes with.
 */
#pragma once

#include "base/refusal.h"

int crc_load(struct refusal *why);
