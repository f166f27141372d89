/* `verbatim inject`: adds, lists and removes the rules of running programs. */
#include "base/words.h"
#include "cli/cli.h"
#include "fault/rule.h"
#include "host/process.h"
#include "host/tap/protocol.h"

#include <getopt.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE_SECONDS 5
#define REPLY_SIZE (2 * MAX_RULES * RULE_TEXT_SIZE)
#define USAGE "verbatim inject (--pid N | --all) (RULE | --list | --remove NUMBER|RULE|all)"

struct errand {
	enum {
		ADD,
		LIST,
		REMOVE
	} kind;
	pid_t pid; /* or 0 for all */
	char request[CONTROL_REQUEST_SIZE];
	unsigned reached, failed, rules_shown;
};

/* The whole reply, which is empty if the process has gone. NULL if none comes. */
static char *exchange(int fd, const char *request)
{
	static char reply[REPLY_SIZE];
	ssize_t length = send(fd, request, strlen(request), MSG_NOSIGNAL);
	size_t size = 0;

	while (length > 0) {
		if (!poll(&(struct pollfd){ fd, POLLIN }, 1, PATIENCE_SECONDS * 1000))
			return NULL;
		length = read(fd, reply + size, sizeof(reply) - 1 - size);
		size += MAX(length, 0);
	}
	reply[size] = '\0';
	return reply;
}

static void visit(struct errand *errand, int fd)
{
	struct ucred owner = { 0 };
	socklen_t size = sizeof(owner);
	char *reply, *line;

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size);
	/* The pid that a user has is often that of a script, mpirun, or `verbatim run`. */
	if (errand->pid && !process_descends_from(owner.pid, errand->pid))
		return;
	reply = exchange(fd, errand->request);
	/* A fault in the process before may well be why. */
	if (reply && !*reply)
		return;
	errand->reached++;
	if (!reply || *reply++ != CONTROL_DONE) {
		if (reply)
			complain("pid %d: %s", owner.pid, strsep(&reply, "\n"));
		else
			complain("pid %d did not answer in %d s; is it stopped?", owner.pid,
				 PATIENCE_SECONDS);
		errand->failed++;
		return;
	}
	while ((line = strsep(&reply, "\n")) && *line) {
		if (errand->kind == ADD) {
			printf("pid %d: rule %s is in force\n", owner.pid, line);
			continue;
		}
		if (!errand->rules_shown++)
			printf("%7s %4s %10s %10s  %s\n", "PID", "NO.", "MATCHES", "FIRINGS",
			       errand->kind == LIST ? "RULE" : "REMOVED RULE");
		printf("%7d %s\n", owner.pid, line);
	}
}

static int run_errand(struct errand *errand)
{
	struct holder *holders;
	struct refusal why;
	size_t count;

	if (process_check_settings(&why) || registry_list(CONTROL_NAME, &holders, &count, &why))
		return fail(EXIT_FAILURE, "%s", why.text);

	const char *fabric = process_settings()->fabric;

	for (size_t i = 0; i < count; i++) {
		int fd;

		if ((errand->pid || !strcmp(holders[i].name + strlen(CONTROL_NAME), fabric)) &&
		    !registry_connect(&holders[i], &fd)) {
			visit(errand, fd);
			close(fd);
		}
	}
	free(holders);
	if (!errand->reached && errand->pid)
		return fail(EXIT_FAILURE,
			    "neither pid %d nor a descendant has a verbatim device open, as this "
			    "user and in this network namespace",
			    errand->pid);
	if (!errand->reached)
		return fail(EXIT_FAILURE, "no program has a device open on the fabric '%s'",
			    fabric);
	if (errand->kind == REMOVE && !errand->rules_shown && !errand->failed &&
	    !word_equal(errand->request, "remove all"))
		return fail(EXIT_FAILURE, "there is no such rule; --list shows them");
	return errand->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* A rule may come as one argument or as several. */
static int write_request(struct errand *errand, char **words)
{
	static const char *const names[] = { [ADD] = "add", [LIST] = "list", [REMOVE] = "remove" };
	char text[4 * RULE_TEXT_SIZE] = "";
	const char *argument = text;
	struct refusal why;
	struct rule rule;
	uint64_t number;

	if ((errand->kind == LIST) == (*words != NULL))
		return fail(EXIT_USAGE, "usage: " USAGE);
	for (size_t length = 0; *words && length < sizeof(text); words++)
		length += snprintf(text + length, sizeof(text) - length, "%s%s", length ? " " : "",
				   *words);
	if (errand->kind == ADD || (errand->kind == REMOVE && !word_equal(text, "all") &&
				    !word_to_number(text, 0, INT_MAX, &number))) {
		if (rule_parse(text, &rule, &why))
			return fail(EXIT_USAGE, "%s", why.text);
		argument = rule.text;
	}
	snprintf(errand->request, sizeof(errand->request), "%s %.*s", names[errand->kind],
		 RULE_TEXT_SIZE, argument);
	return 0;
}

int command_inject(char **arguments)
{
	static const struct option options[] = {
		{ "pid", required_argument, NULL, 'p' },
		{ "all", no_argument, NULL, 'a' },
		{ "fabric", required_argument, NULL, 'f' },
		{ "list", no_argument, NULL, 'l' },
		{ "remove", no_argument, NULL, 'r' },
		{ "help", no_argument, NULL, 'h' },
		{ NULL },
	};
	struct errand errand = { ADD };
	int targets = 0, kinds = 0;
	uint64_t pid = 0;

	for (int option; (option = next_option(arguments, ":h", options, USAGE)) != -1;) {
		if (option == 'h' || option == '?')
			return option == 'h' ? command_help() : EXIT_USAGE;
		if (option == 'p' && !word_to_number(optarg, 1, INT_MAX, &pid))
			return fail(EXIT_USAGE, "--pid must be a process's number, not '%s'",
				    optarg);
		if (option == 'f')
			set_joined("VERBATIM_FABRIC", optarg, "", NULL);
		targets += option == 'p' || option == 'a';
		kinds += option == 'l' || option == 'r';
		errand.kind = option == 'l' ? LIST : option == 'r' ? REMOVE : errand.kind;
	}
	if (targets != 1 || kinds > 1)
		return fail(EXIT_USAGE, "usage: " USAGE);
	errand.pid = (pid_t)pid;
	return write_request(&errand, arguments + optind - 1) ?: run_errand(&errand);
}
