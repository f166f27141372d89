/* What --check looks for, by name. */
#pragma once

#include "config/field.h"

/*
 * Files to which a process appends the name of the check, for each finding that it reports. There
 * is one for each `verbatim run --check` around the process, and newlines separate their names.
 */
#define FINDINGS_VARIABLE "VERBATIM_FINDINGS"

enum check {
	CHECK_BUFFER_CHANGED,
	CHECK_DEREGISTERED,
	CHECK_UNMAPPED,
	CHECK_RECEIVE_OVERLAP,
	CHECK_RECEIVE_KEY,
	CHECK_UNSIGNALLED,
	CHECK_CQ_SIZE,
	CHECK_RD_ATOMIC,
	CHECK_MTU,
	CHECK_FENCE,
	CHECK_KEY_MIXUP,
	CHECK_EMPTY_SGE,
	CHECK_WIDE_PSN,
	CHECK_ODP_RNR,
	CHECK_RESET,
	CHECK_STALE,
	CHECK_MEMLOCK,
	CHECK_LEAKS,
	CHECK_POISON,
	CHECK_COUNT,
};

/* By enum check. Each has only a name and a line of help. */
extern const struct field checks[CHECK_COUNT + 1];
