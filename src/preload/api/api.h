/* What the functions of <verbatim/verbatim.h> share. */
#pragma once

#include "base/refusal.h"

#include <verbatim/verbatim.h>

/* Keeps @why for verbatim_last_error(), and returns -@error. */
int api_fail(int error, const struct refusal *why);
