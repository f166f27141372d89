#include "socket/launch.h"

#include "host/host.h"
#include "host/process.h"
#include "host/registry.h"
#include "host/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NODE_PROGRAM "lib/verbatim-node"
#define STACK_SIZE 65536
#define MAX_VARIABLES 32
#define ATTEMPTS 20

int node_find_program(char path[PATH_MAX], struct refusal *why)
{
	struct link_map *object = NULL;
	char caller[PATH_MAX];
	Dl_info info;

	dladdr1(node_find_program, &info, (void **)&object, RTLD_DL_LINKMAP);
	if (!realpath(object && *object->l_name ? object->l_name : "/proc/self/exe", caller))
		return refuse_errno(why, "find the folder that verbatim is in");
	snprintf(path, PATH_MAX, "%s/" NODE_PROGRAM, dirname(dirname(caller)));
	if (faccessat(AT_FDCWD, path, X_OK, AT_EACCESS))
		return refuse(why, errno, "cannot run %.160s: %s", path, strerrordesc_np(errno));
	return 0;
}

bool node_shares_options(void)
{
	return !strncmp(process_settings()->fabric, "private-", strlen("private-"));
}

struct launch {
	char program[PATH_MAX], fabric[sizeof("VERBATIM_FABRIC=") + FABRIC_NAME_MAX];
	char *variables[MAX_VARIABLES + 1];
	int listener, error;
	alignas(16) char stacks[2][STACK_SIZE];
};

static bool has_prefix(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static void choose_variables(struct launch *launch)
{
	unsigned count = 0;

	snprintf(launch->fabric, sizeof(launch->fabric), "VERBATIM_FABRIC=%s",
		 process_settings()->fabric);
	launch->variables[count++] = launch->fabric;
	for (char **entry = environ; node_shares_options() && entry && *entry; entry++) {
		if (has_prefix(*entry, "VERBATIM_") && !has_prefix(*entry, "VERBATIM_NET=") &&
		    !has_prefix(*entry, "VERBATIM_FABRIC=") && count < MAX_VARIABLES)
			launch->variables[count++] = *entry;
	}
}

/* These two run in our memory. The node sheds what it has inherited by itself. */
static int become_node(void *argument)
{
	struct launch *launch = argument;
	char listener[16];

	snprintf(listener, sizeof(listener), "%d", launch->listener);
	setsid();
	syscall(SYS_fcntl, launch->listener, F_SETFD, 0);
	execve(launch->program, (char *[]){ launch->program, "--listener", listener, NULL },
	       launch->variables);
	launch->error = errno;
	return EXIT_FAILURE;
}

static int be_go_between(void *argument)
{
	struct launch *launch = argument;

	if (clone(become_node, launch->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD,
		  launch) < 0)
		launch->error = errno;
	return EXIT_SUCCESS;
}

/*
 * The node is a grandchild, and its parent leaves at once. That one has no exit signal, so the
 * program gets no SIGCHLD and its wait() sees nothing.
 */
static int spawn(struct launch *launch, struct refusal *why)
{
	uint64_t all = UINT64_MAX, mask;
	pid_t go_between;

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof(mask));
	go_between = clone(be_go_between, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK,
			   launch);
	if (go_between < 0)
		launch->error = errno;
	else
		waitpid(go_between, NULL, __WCLONE);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
	errno = launch->error;
	return errno ? refuse_errno(why, "start the RDS node") : 0;
}

/* Succeeds also if somebody else has been quicker. */
static int start_node(struct refusal *why)
{
	struct launch *launch = calloc(1, sizeof(*launch));
	int error;

	if (!launch)
		return refuse_out_of_memory(why);
	error = node_find_program(launch->program, why) ?:
			registry_claim(NODE_REGISTRY_NAME, 0, &launch->listener, why);
	if (!error) {
		choose_variables(launch);
		error = spawn(launch, why);
		close(launch->listener);
	}
	free(launch);
	return error == EADDRINUSE ? 0 : error;
}

/* Listing takes time for each Unix socket of the host, so the last find is tried first. */
static int node_connect(int *connection, struct refusal *why)
{
	static _Atomic uint32_t last_nonce;
	struct holder last = { NODE_REGISTRY_NAME, .nonce = last_nonce }, *holders;
	size_t count;
	int error;

	if (last.nonce && !registry_connect(&last, connection))
		return 0;
	error = registry_list(NODE_REGISTRY_NAME "/", &holders, &count, why);
	if (error)
		return error;
	error = refuse(why, ECONNREFUSED, "this fabric has no RDS node");
	for (size_t i = 0; i < count && error == ECONNREFUSED; i++) {
		errno = registry_connect(&holders[i], connection);
		if (!errno) {
			last_nonce = holders[i].nonce;
			error = 0;
		} else if (!registry_is_nobody(errno)) {
			error = refuse_errno(why, "reach the RDS node");
		}
	}
	free(holders);
	return error;
}

static int ask_once(struct request *request, const struct fd_parcel *parcel, uint64_t patience,
		    struct answer *answer)
{
	int connection = -1, error = node_connect(&connection, &answer->reply.why);

	answer->parcel.count = 0;
	if (error)
		return error;
	error = ask_on_connection(connection, request, parcel, patience, answer);
	close(connection);
	return error;
}

int ask_running_node(struct request *request, uint64_t patience, struct answer *answer)
{
	return ask_once(request, NULL, patience, answer);
}

/* A node may be leaving just as we come, or be a rival's that is about to step back. */
int ask_node(struct request *request, const struct fd_parcel *parcel, struct answer *answer)
{
	UNDISTURBED_SCOPE;
	struct refusal *why = &answer->reply.why;
	int error = process_check_settings(why);

	for (int attempt = 0; !error && attempt < ATTEMPTS; attempt++) {
		error = ask_once(request, parcel, NODE_PATIENCE, answer);
		if (error != ECONNREFUSED && error != ENETDOWN)
			return error;
		error = error == ECONNREFUSED ? start_node(why) : 0;
	}
	return error ?:
		       refuse(why, ENETDOWN, "the RDS node exits at once; try `verbatim rds node`");
}
