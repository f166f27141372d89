/* The checker's life, and which of its parts hears each event. */
#include "host/check/check.h"

#include "host/check/checker.h"
#include "host/check/symbols.h"
#include "host/engine.h"
#include "host/process.h"
#include "host/system.h"

#include <stdlib.h>

#define POISON 0xbd
#define EXIT_PATIENCE (2 * SECOND)

/* It outlives the engine, so that repeats stay folded. A forked child makes its own. */
static struct checker *_Atomic current;

/* ibv_poll_cq(3) defines only these four fields of an error completion. */
static void poison(struct ibv_wc *completion)
{
	struct ibv_wc defined = *completion;

	memset(completion, POISON, sizeof(*completion));
	completion->wr_id = defined.wr_id;
	completion->status = defined.status;
	completion->qp_num = defined.qp_num;
	completion->vendor_err = defined.vendor_err;
}

static void polled(struct checker *checker, const struct event *event)
{
	struct ibv_wc *completion = event->completion;

	if (completion->status != IBV_WC_SUCCESS) {
		if (is_enabled(checker, CHECK_POISON))
			poison(completion);
	} else if (!(completion->opcode & IBV_WC_RECV)) {
		sends_polled(checker, qp_find(checker->nic, completion->qp_num));
	}
}

static void (*const listeners[EVENT_KINDS])(struct checker *checker, const struct event *event) = {
	[EVENT_CREATED] = object_created,
	[EVENT_DESTROYING] = object_destroying,
	[EVENT_MEMORY_LOST] = region_unmapped,
	[EVENT_QP_CHANGING] = qp_changing,
	[EVENT_SEND_STAGED] = send_staged,
	[EVENT_SEND_POSTED] = send_posted,
	[EVENT_RECEIVE_POSTED] = receive_posted,
	[EVENT_RECEIVE_ENDED] = receive_ended,
	[EVENT_POLLED] = polled,
	[EVENT_TIMEOUT] = sends_retried,
	[EVENT_RNR_NAK_RECEIVED] = sends_retried,
	[EVENT_SEQUENCE_NAK_RECEIVED] = sends_retried,
	[EVENT_QP_FAILED] = access_refused,
	[EVENT_RECEIVE_FAILED] = access_refused,
	[EVENT_STALE_REFUSED] = stale_refused,
};

static void hear(struct observer *observer, struct nic *nic, const struct event *event)
{
	struct checker *checker = container_of(observer, struct checker, observer);

	if (unlikely(*checker->postponed.text) && event->kind != EVENT_MEMORY_LOST)
		report_postponed(checker);
	listeners[event->kind](checker, event);
}

static struct checker *create_checker(struct host *host)
{
	const char *findings_files = secure_getenv(FINDINGS_VARIABLE);
	struct checker *checker = calloc(1, sizeof(*checker));

	if (!checker)
		return NULL;
	checker->findings_files = strdup(findings_files ?: "");
	if (checker->findings_files && hash_table_init(&checker->objects, 0))
		checker->stacks = stacks_create();
	if (!checker->stacks) {
		hash_table_free(&checker->objects);
		free(checker->findings_files);
		free(checker);
		return NULL;
	}
	checker->host = host;
	checker->nic = &host->nic;
	checker->enabled = ~process_settings()->skipped_checks;
	list_init(&checker->oldest_objects);
	list_init(&checker->spare_work);
	checker->observer.observe = hear;
	for (unsigned kind = 0; kind < EVENT_KINDS; kind++)
		checker->observer.events |= listeners[kind] ? EVENT_BIT(kind) : 0;
	return checker;
}

int check_load(struct refusal *why)
{
	if (!process_settings()->check)
		return 0;
	return stacks_load(why) ?: symbols_load(why);
}

int check_start(struct host *host, struct refusal *why)
{
	if (!process_settings()->check)
		return 0;
	if (!current || current->host != host)
		current = create_checker(host);
	if (!current)
		return refuse_out_of_memory(why);
	host_add_observer(host, &current->observer);
	return 0;
}

/* A checker that came through fork() has a lock that nobody gets. */
static void conclude(int status, void *argument)
{
	UNDISTURBED_SCOPE;
	struct checker *checker = argument;
	struct lock *lock = &checker->host->lock;

	if (lock_is_mine(lock) || !lock_wait(lock, host_now() + EXIT_PATIENCE))
		return;
	if (*checker->postponed.text)
		report_postponed(checker);
	report_leaks(checker);
	report_folded(checker);
	lock_drop(lock);
}

/* A handler that is added now runs after all destructors, some of which destroy objects. */
static __attribute__((destructor)) void conclude_at_exit(void)
{
	if (current)
		on_exit(conclude, current);
}
