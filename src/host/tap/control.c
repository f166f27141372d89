/* The progress thread's answers to `verbatim inject` and `verbatim stat`: see protocol.h. */
#include "base/words.h"
#include "host/process.h"
#include "host/status/status.h"
#include "host/tap/parts.h"
#include "host/tap/protocol.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void print_rule(FILE *reply, const struct active_rule *active)
{
	fprintf(reply, "%4d %10" PRIu64 " %10" PRIu64 "  %s\n", active->id, active->matches,
		active->firings, active->rule.text);
}

static int add(struct injector *injector, const char *text, FILE *reply, struct refusal *why)
{
	int id, error = tap_add_rule(text, &id, why);

	if (!error)
		fprintf(reply, "%d\n", id);
	return error;
}

static int list(struct injector *injector, const char *unused, FILE *reply, struct refusal *why)
{
	list_for_each(node, &injector->rules)
		print_rule(reply, container_of(node, struct active_rule, link));
	return 0;
}

static int remove_rules(struct injector *injector, const char *which, FILE *reply,
			struct refusal *why)
{
	uint64_t id = 0;

	word_to_number(which, 1, INT_MAX, &id);
	list_for_each(node, &injector->rules) {
		struct active_rule *active = container_of(node, struct active_rule, link);

		if (active->id == (int)id || word_equal(which, "all") ||
		    word_equal(which, active->rule.text)) {
			print_rule(reply, active);
			injector_remove(injector, active);
		}
	}
	tap_apply(host_of_injector(injector));
	return 0;
}

static int status(struct injector *injector, const char *cursor, FILE *reply, struct refusal *why)
{
	status_write_page(host_of_injector(injector), strtoul(cursor, NULL, 10), reply);
	return 0;
}

static const struct command {
	const char *name;
	int (*run)(struct injector *injector, const char *argument, FILE *reply,
		   struct refusal *why);
} commands[] = {
	{ "add", add },	      { "list", list }, { "remove", remove_rules },
	{ "status", status }, { NULL },
};

static void answer(struct host *host, char *request, int fd)
{
	const struct command *command =
		word_find(commands, sizeof(*commands), strsep(&request, " "));
	struct refusal why = { "it has another version of verbatim" };
	char *text;
	size_t size;
	FILE *reply = open_memstream(&text, &size);

	if (!reply)
		return;
	fputc(CONTROL_DONE, reply);
	if (!command || command->run(&host->tap.injector, request ?: "", reply, &why)) {
		rewind(reply);
		fprintf(reply, "%c%s\n", CONTROL_REFUSED, why.text);
	}
	/* A blow has fallen by the time that the caller hears. */
	drive(host);
	if (!fclose(reply))
		send(fd, text, size, MSG_NOSIGNAL);
	free(text);
}

static void serve(struct host_watch *watch)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	struct pollfd hang_up = { watch->fd };
	char request[CONTROL_REQUEST_SIZE] = "";

	/* One that has given up, as when we were stopped, has been told that nothing was done. */
	if (recv(watch->fd, request, sizeof(request) - 1, 0) > 0 && !poll(&hang_up, 1, 0))
		answer(caller->host, request, watch->fd);
	host_unwatch(caller->host, watch);
	caller->host = NULL;
}

/* One that never speaks loses its place when that is needed. */
static void accept_caller(struct host_watch *listener)
{
	struct host *host = container_of(listener, struct host, tap.control);
	struct tap *tap = &host->tap;
	struct caller *caller = &tap->callers[tap->last_caller++ % ARRAY_SIZE(tap->callers)];
	int fd = registry_accept(listener->fd);
	struct refusal why;

	if (fd < 0) {
		host->link.is_out_of_descriptors |= errno != EAGAIN;
		return;
	}
	if (caller->host)
		serve(&caller->watch);
	*caller = (struct caller){ { fd, serve }, host };
	if (host_watch(host, &caller->watch, &why)) {
		close(fd);
		caller->host = NULL;
	}
}

int control_open(struct host *host, struct refusal *why)
{
	struct tap *tap = &host->tap;
	char name[sizeof(CONTROL_NAME) + FABRIC_NAME_MAX];
	int error;

	memset(tap->callers, 0, sizeof(tap->callers));
	snprintf(name, sizeof(name), CONTROL_NAME "%s", process_settings()->fabric);
	error = registry_join(name, host_member(host), &tap->control.fd, why);
	if (error)
		return error;
	tap->control.ready = accept_caller;
	error = host_watch(host, &tap->control, why);
	if (error)
		close(tap->control.fd);
	return error;
}
