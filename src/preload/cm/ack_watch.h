/*
 * Explains a program that hangs in rdma_destroy_id() for want of rdma_ack_cm_event().
 *
 * Both the wait and the acknowledgements are inside librdmacm. But it waits on a condition variable
 * in the ID, whose address we have as the cookie, and /proc says what a thread is waiting on.
 */
#pragma once

#include "host/cm/service.h"

#include <pthread.h>

struct ack_watch {
	struct cm_alarm alarm;
	/* Threads whose last command was to destroy an ID that had had events. */
	struct destroyer {
		uint64_t deadline; /* 0 for a free place */
		pthread_t thread;
		pid_t tid;
		uintptr_t id;
		uintptr_t start_of_id[2]; /* which free() overwrites */
		struct cm_address address;
	} destroyers[8];
};

void ack_watch_init(struct ack_watch *watch, struct cm_service *service);
/* This thread is about to wait for the events of the ID at @cookie. */
void ack_watch_begin(struct ack_watch *watch, uint64_t cookie, const struct cm_address *address);
/* This thread is evidently not waiting. */
void ack_watch_end(struct ack_watch *watch);
