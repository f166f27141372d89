/*
 * test_clients [PATTERN [RULES]]: runs those of the cases whose names match. With rules, which both
 * ends get, it leaves out the cases that cannot stand loss.
 */
#include "cases.h"

#include "support/sandbox.h"
#include "support/shell_case.h"
#include "support/tcp.h"

#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define START_SECONDS 20
#define RUN_SECONDS 60
#define MOST_ATTEMPTS 100
#define UNRELIABLE "ibv: (dev|u[cd])|U[CD] |dgram"

#define CREATE_NAMESPACE                                                                  \
	"unshare --map-root-user --net sh -ec 'ip link add near type veth peer name far;" \
	"ip address add 198.51.100.1/24 dev near;"                                        \
	"for link in lo near far; do ip link set $link up; done; exec \"$@\"' -"
#define JOIN_NAMESPACE "nsenter --target $SERVER --user --net --preserve-credentials"

static const char *rule_options = "";

static void export_number(const char *variable, int value)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", value);
	setenv(variable, text, true);
}

static void start_end(struct command *end, const struct client_case *test, const char *namespace,
		      const char *arguments)
{
	command_start(end, "exec %s %s verbatim run --fabric clients-%d-$PORT %s %s -- %s %s",
		      test->needs_interface ? namespace : "", test->launcher ?: "", getpid(),
		      test->options ?: "", rule_options, test->program, arguments);
}

static bool has_said(const struct command *end, const char *pattern)
{
	return text_matches(end->out, pattern) || text_matches(end->err, pattern);
}

static void run_client(struct command *client, const struct client_case *test,
		       const struct command *server)
{
	for (int attempt = 1;; attempt++) {
		start_end(client, test, JOIN_NAMESPACE, test->client ?: "127.0.0.1");
		command_finish(client, RUN_SECONDS);
		if (!test->too_early || !has_said(client, test->too_early) ||
		    !command_is_running(server) || attempt == MOST_ATTEMPTS)
			return;
		command_free(client);
	}
}

static bool has_unexpected_explanation(const struct command *end, const char *refusals)
{
	char *rest = strdupa(end->err);
	const char *line;

	while ((line = strsep(&rest, "\n"))) {
		if (strstr(line, "verbatim: ") && !text_matches(line, "verbatim: rule .* fired") &&
		    !(refusals && text_matches(line, refusals)))
			return true;
	}
	return false;
}

/* The pingpong programs report bad data, and still exit with 0. */
static bool has_ended_well(const struct command *end, const struct client_case *test)
{
	return end->status == 0 && !has_said(end, "invalid data|UCX +(ERROR|WARN)") &&
	       !has_unexpected_explanation(end, test->refusals);
}

/* @ends are finished, and the last is the client. */
static void judge(struct command *ends, size_t count, const struct client_case *test)
{
	bool passes = text_matches(ends[count - 1].out, test->output);

	if (*rule_options)
		passes = passes && (has_said(&ends[0], " fired in pid ") ||
				    has_said(&ends[count - 1], " fired in pid "));
	for (size_t i = 0; i < count; i++)
		passes = passes && has_ended_well(&ends[i], test);
	for (size_t i = 0; i < count; i++) {
		if (!passes)
			command_report(&ends[i]);
		command_free(&ends[i]);
	}
	assert_true(passes);
}

static void run_case(void **state)
{
	const struct client_case *test = *state;
	struct command ends[2], *server = &ends[0], *client = &ends[1];
	int port = tcp_free_port();

	if (test->needs_interface)
		need_namespaces();
	export_number("PORT", port);
	if (test->has_no_server) {
		start_end(client, test, CREATE_NAMESPACE, "");
		command_finish(client, RUN_SECONDS);
		judge(client, 1, test);
		return;
	}
	start_end(server, test, CREATE_NAMESPACE, test->server ?: "");
	export_number("SERVER", server->pid);
	if (!test->too_early && !tcp_wait_for_listener(server, port, START_SECONDS)) {
		command_finish(server, 0);
		command_report(server);
		fail_msg("the server never listened");
	}
	run_client(client, test, server);
	command_finish(server, client->status ? 1 : START_SECONDS);
	judge(ends, ARRAY_SIZE(ends), test);
}

int main(int argc, char **argv)
{
	struct CMUnitTest tests[case_count];
	size_t count = 0;

	if (argc > 2) {
		setenv("RULES", argv[2], true);
		rule_options = "--fault \"$RULES\"";
	}
	for (size_t i = 0; i < case_count; i++) {
		if (fnmatch(argv[1] ?: "*", cases[i].name, FNM_EXTMATCH) == 0 &&
		    !(argc > 2 && text_matches(cases[i].name, UNRELIABLE)))
			tests[count++] =
				(struct CMUnitTest){ cases[i].name, run_case, sandbox_enter,
						     sandbox_leave, (void *)&cases[i] };
	}
	if (!count) {
		fprintf(stderr, "No case matches '%s'.\n", argv[1]);
		return EXIT_FAILURE;
	}
	return _cmocka_run_group_tests("clients", tests, count, NULL, NULL);
}
