/* Errors that may pass, so that nothing that has failed with one is given up for good. */
#pragma once

#include <errno.h>
#include <stdbool.h>

static inline bool is_shortage(int error)
{
	return error == ENOMEM || error == ENOBUFS || error == EMFILE || error == ENFILE;
}
