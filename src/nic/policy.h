/* The choices that settings make for the engine's arbiters. */
#pragma once

#include <stdint.h>

enum policy {
	POLICY_ROUND_ROBIN,
	POLICY_WEIGHTED, /* shares in proportion to weight */
	POLICY_PRIORITY, /* the greatest weight first; equals take turns */
	POLICIES,
};

/* What there is to contend for. */
enum gate {
	GATE_TX,     /* the link, among QPs */
	GATE_FLUSH,  /* the CQE write path, among QPs that have failed together */
	GATE_VECTOR, /* a completion vector, among CQs that have an event */
	GATES,
};

#define WEIGHT_MAX UINT8_MAX
#define LISTED_WEIGHTS 64

/* By order of creation. The others have a weight of 1. */
struct weights {
	uint32_t count;
	uint8_t values[LISTED_WEIGHTS];
};

struct arbitration {
	uint32_t policies[GATES]; /* enum policy */
	struct weights qp_weights, cq_weights;
};

static inline uint8_t weight_by_serial(const struct weights *weights, uint32_t serial)
{
	return serial - 1 < weights->count ? weights->values[serial - 1] : 1;
}
