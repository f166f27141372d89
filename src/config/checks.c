#include "config/checks.h"

/* clang-format off */
const struct field checks[CHECK_COUNT + 1] = {
	[CHECK_BUFFER_CHANGED] = { "buffer-changed", "a send buffer changes before its completion" },
	[CHECK_DEREGISTERED] = { "deregistered", "a region goes while work on it is outstanding" },
	[CHECK_UNMAPPED] = { "unmapped", "memory goes while work on it is outstanding" },
	[CHECK_RECEIVE_OVERLAP] = { "receive-overlap", "posted receives share memory" },
	[CHECK_RECEIVE_KEY] = { "receive-key", "a receive's lkey does not allow all of its buffer" },
	[CHECK_UNSIGNALLED] = { "unsignalled", "a send queue fills up with no signalled request" },
	[CHECK_CQ_SIZE] = { "cq-size", "a CQ could not hold the flush of its QPs" },
	[CHECK_RD_ATOMIC] = { "rd-atomic", "max_rd_atomic is above the peer's resources" },
	[CHECK_MTU] = { "mtu", "the two ends differ in path_mtu" },
	[CHECK_FENCE] = { "fence", "a request depends on an earlier READ, and has no fence" },
	[CHECK_KEY_MIXUP] = { "key-mixup", "an lkey serves as an rkey, or the reverse" },
	[CHECK_EMPTY_SGE] = { "empty-sge", "an SGE has length 0" },
	[CHECK_WIDE_PSN] = { "wide-psn", "a PSN has more than 24 bits" },
	[CHECK_ODP_RNR] = { "odp-rnr", "on-demand memory is reached with rnr_retry 0" },
	[CHECK_RESET] = { "reset", "RESET discards work or completions" },
	[CHECK_STALE] = { "stale", "only the stale guard refused traffic from before a reset" },
	[CHECK_MEMLOCK] = { "memlock", "registrations exceed `ulimit -l`" },
	[CHECK_LEAKS] = { "leaks", "objects remain at exit (a note, not a failure)" },
	[CHECK_POISON] = { "poison", "fills the undefined fields of an error completion with 0xbd" },
};
/* clang-format on */
