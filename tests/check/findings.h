/* The rows of the tables of twins in this folder. */
#pragma once

#include "twins/twins.h"

#define STATUS_FINDINGS 4

/* A stack that passes through this function of a test. */
#define THROUGH(role, function) \
	"\n  " role " at(\n    #[^\n]*)*\n    #[0-9]+ " #function " [^\n]*/test_"

/* The wrong twin has this finding, and no other. */
#define FOUND(check, pattern)                                                                  \
	"verbatim: check \\[" check "\\] in pid [0-9]+ \\(test_check_[a-z]+\\):\n  .*" pattern \
	"(.*\n)*verbatim: --check has found misuse: " check "$",                               \
		.wrong_status = STATUS_FINDINGS
