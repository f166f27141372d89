/*
 * Device regions: an rkey that leads to handlers, not to memory. Running a handler twice is not the
 * same as running it once, so the region says what becomes of a request that arrives again.
 *
 * The responder comes here when mapping a request ends in CAUSE_DEVICE_REGION, by when the key has
 * passed all its checks.
 */
#pragma once

#include "nic/qp.h"

/* Runs a READ or an atomic, and leaves its result in @reply. */
enum cause device_region_fetch(struct qp *qp, const struct packet_header *request,
			       const void *payload, struct reply *reply);
/* Collects a burst of the WRITE in progress. The handler runs for the last, and gets them all. */
enum cause device_region_write(struct qp *qp, const struct packet_header *request,
			       const void *payload);

/* Prepares @reply, which may be NULL if it is gone, for a duplicate. A cause refuses that. */
enum cause device_region_fetch_again(struct qp *qp, const struct packet_header *duplicate,
				     struct reply *reply);
void device_region_write_again(struct qp *qp, const struct packet_header *duplicate,
			       const void *payload);
