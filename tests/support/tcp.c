#include "support/tcp.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Leaves the port in TIME_WAIT, where the kernel hands it to nobody who asks for just any port. */
int tcp_free_port(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *generic = (struct sockaddr *)&address;
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(address);
	const int on = 1;

	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(listener, generic, size) || listen(listener, 1) ||
	    getsockname(listener, generic, &size) || connect(client, generic, size) ||
	    close(accept4(listener, NULL, NULL, SOCK_CLOEXEC))) {
		perror("cannot reserve a TCP port");
		abort();
	}
	close(client);
	close(listener);
	return ntohs(address.sin_port);
}

struct awaited_port {
	pid_t pid;
	int port;
};

/* A listener's row has its port, then a remote address of all zeroes, and the state 0A. */
static bool is_in_table(const struct awaited_port *awaited, const char *table)
{
	char path[64], local_port[16], row[256];
	bool found = false;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/net/%s", awaited->pid, table);
	snprintf(local_port, sizeof(local_port), ":%04X 0000", awaited->port);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && fgets(row, sizeof(row), file))
		found = strstr(row, local_port) && strstr(row, ":0000 0A ");
	fclose(file);
	return found;
}

static bool is_listening(const void *awaited)
{
	return is_in_table(awaited, "tcp") || is_in_table(awaited, "tcp6");
}

bool tcp_wait_for_listener(const struct command *server, int port, int seconds)
{
	struct awaited_port awaited = { server->pid, port };

	return command_wait_until(server, is_listening, &awaited, seconds);
}
