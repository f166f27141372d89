/*
 * Sockets' regions as device regions of the engine. Other verbatim nodes ask for their transfers,
 * but Linux sends the verb itself, with the key that it was given. All under the host's lock.
 */
#pragma once

#include "nic/region.h"

int export_open(struct pd *pd, uint64_t length, uint32_t *key, struct refusal *why);
/* This one needs no lock. The key is the engine's until exports_sweep(). */
void export_close(struct pd *pd, uint32_t key);
void exports_sweep(void);
