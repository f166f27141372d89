/* What is left of pinning for a device that pins nothing. */
#pragma once

#include "base/refusal.h"

/*
 * Makes the pages resident, so that transfers do not wait for them, and refuses with EFAULT if some
 * are not mapped with the rights needed. Keeps errno.
 */
int pages_fault_in(uintptr_t address, size_t length, bool for_write, struct refusal *why);
