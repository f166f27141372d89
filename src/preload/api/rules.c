/* Rules, counters and explanations, for tests in C and C++. */
#include "host/tap/rules.h"
#include "host/ports.h"
#include "host/system.h"
#include "preload/api/api.h"
#include "preload/sysfs/tree.h"
#include "preload/verbs/objects.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define AWAIT_NAP (200 * MICROSECOND)

static _Thread_local struct refusal last_error;

int api_fail(int error, const struct refusal *why)
{
	last_error = *why;
	return -error;
}

const char *verbatim_last_error(void)
{
	return last_error.text;
}

/* A test that does not look at the result must not pass for want of its fault in silence. */
int verbatim_add_rule(const char *format, ...)
{
	struct refusal why;
	va_list arguments;
	char *text;
	int id, error;

	va_start(arguments, format);
	error = vasprintf(&text, format, arguments) < 0 ? refuse_out_of_memory(&why) : 0;
	va_end(arguments);
	if (!error) {
		error = tap_add_rule(text, &id, &why);
		free(text);
	}
	if (!error)
		return id;
	log_line("verbatim_add_rule(): %s", why.text);
	return api_fail(error, &why);
}

int verbatim_remove_rule(int rule)
{
	struct refusal why;
	int error = tap_remove_rule(rule, &why);

	return error ? api_fail(error, &why) : 0;
}

int64_t verbatim_rule_firings(int rule)
{
	struct refusal why;
	uint64_t firings;
	int error = tap_count_firings(rule, &firings, &why);

	return error ? api_fail(error, &why) : (int64_t)firings;
}

int verbatim_await_rule(int rule, uint64_t firings, int timeout_ms)
{
	uint64_t deadline = timeout_ms < 0 ? NEVER : host_now() + timeout_ms * MILLISECOND;
	struct refusal why;
	int64_t so_far;

	while ((so_far = verbatim_rule_firings(rule)) >= 0 && (uint64_t)so_far < firings) {
		if (host_now() >= deadline)
			return api_fail(refuse(&why, ETIMEDOUT,
					       "rule %d has fired %" PRId64 " of %" PRIu64 " times",
					       rule, so_far, firings),
					&why);
		sleep_for(AWAIT_NAP);
	}
	return (int)MIN(so_far, 0);
}

static bool find_counter(unsigned device, const char *folder, const char *name, struct node *node)
{
	const char *const path[] = { "sys",   "class", "infiniband", device_name(device),
				     "ports", "1",     folder,	     name };

	*node = (struct node){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(path); i++) {
		if (!node_find(*node, path[i], strlen(path[i]), node))
			return false;
	}
	return true;
}

/* By way of its file, so that the two cannot differ. */
int64_t verbatim_counter(struct ibv_context *context, const char *name)
{
	UNDISTURBED_SCOPE;
	unsigned device = to_context(context)->device;
	struct refusal why;
	struct node node;
	char text[32] = "";
	int fd, error = 0;

	if (!find_counter(device, "counters", name, &node) &&
	    !find_counter(device, "hw_counters", name, &node))
		return api_fail(refuse(&why, ENOENT, "there is no counter '%.80s'", name), &why);
	fd = memfd_create(name, MFD_CLOEXEC);
	if (fd < 0 || node_write(node, fd) < 0 || pread(fd, text, sizeof(text) - 1, 0) < 0)
		error = refuse_errno(&why, "read the counter");
	if (fd >= 0)
		close(fd);
	return error ? api_fail(error, &why) : strtoll(text, NULL, 10);
}

static int copy_explanation(const struct qp *qp, struct verbatim_explanation *explanation,
			    struct refusal *why)
{
	if (!qp->explanation)
		return refuse(why, ENOENT, "QP %#x has had no error", qp->qpn);
	memcpy(explanation, qp->explanation, sizeof(*explanation));
	return 0;
}

int verbatim_explain(struct ibv_qp *qp, struct verbatim_explanation *explanation)
{
	struct refusal why;
	int error = object_locked(&to_qp(qp)->object, &why,
				  copy_explanation(to_qp(qp)->engine, explanation, &why));

	return error ? api_fail(error, &why) : 0;
}
