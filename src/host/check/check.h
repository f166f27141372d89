/* --check: an observer that reports what hardware lets pass. See docs/check.md. */
#pragma once

#include "host/host.h"

/* Both do nothing without the option. The first is called without any lock of ours. */
int check_load(struct refusal *why);
/* Each time that the engine starts. */
int check_start(struct host *host, struct refusal *why);
