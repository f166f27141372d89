/*
 * Programs that send to a socket keep a copy of its far end, so the node's death alone would not
 * hang it up, and its readers would sleep on. The warden is a child process that gets each such far
 * end first, and shuts them all down when its channel to the node closes.
 */
#include "node/node.h"

#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHANNEL STDIN_FILENO
/* For room in the channel, which holds some hundreds of far ends. */
#define PATIENCE_MS 100

static struct {
	pid_t pid; /* 0 while there is none */
	int channel;
	bool is_needed;
	bool is_behind; /* it lacks some of what an earlier one had */
} warden;

/* Returns false once the node has gone, and all that it had sent has been taken. */
static bool take_far_end(int epoll_fd, int *highest)
{
	struct fd_parcel parcel;
	char byte;

	if (!receive_with_fds(CHANNEL, &byte, 1, &parcel))
		return false;
	if (parcel.count) {
		int fd = parcel.fds[0];

		*highest = MAX(*highest, fd);
		epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd,
			  &(struct epoll_event){ EPOLLHUP, { .fd = fd } });
	}
	return true;
}

int warden_main(void)
{
	struct epoll_event event = { EPOLLIN, { .fd = CHANNEL } };
	int epoll_fd = epoll_create1(0), highest = 0;

	prctl(PR_SET_NAME, WARDEN_NAME);
	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, CHANNEL, &event))
		return EXIT_FAILURE;
	for (bool has_node = true; has_node;) {
		if (epoll_wait(epoll_fd, &event, 1, -1) < 1)
			continue;
		if (event.data.fd == CHANNEL) {
			has_node = take_far_end(epoll_fd, &highest);
		} else {
			epoll_ctl(epoll_fd, EPOLL_CTL_DEL, event.data.fd, NULL);
			close(event.data.fd);
		}
	}
	for (int fd = CHANNEL + 1; fd <= highest; fd++)
		shutdown(fd, SHUT_RDWR);
	return EXIT_SUCCESS;
}

/* In a session of its own, so that a signal to the node's process group spares it. */
static bool spawn(void)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return false;
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	warden.channel = ends[0];
	if (posix_spawn_file_actions_adddup2(&actions, ends[1], CHANNEL) ||
	    posix_spawn_file_actions_addclosefrom_np(&actions, CHANNEL + 1) ||
	    posix_spawn(&warden.pid, "/proc/self/exe", &actions, &attributes,
			(char *[]){ WARDEN_NAME, NULL }, (char *[]){ NULL })) {
		warden.pid = 0;
		close(ends[0]);
	}
	close(ends[1]);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return warden.pid;
}

static bool hand_over(struct node_socket *socket)
{
	if (socket->warden != warden.pid &&
	    poll(&(struct pollfd){ warden.channel, POLLOUT }, 1, PATIENCE_MS) > 0 &&
	    send_with_fds(warden.channel, "", 1, &PARCEL(socket->far_end.fd)) == 1)
		socket->warden = warden.pid;
	return socket->warden == warden.pid;
}

void warden_revive(void)
{
	if (warden.pid && waitpid(warden.pid, NULL, WNOHANG)) {
		close(warden.channel);
		warden.pid = 0;
	}
	if (!warden.pid && warden.is_needed)
		warden.is_behind = spawn();
	if (!warden.pid || !warden.is_behind)
		return;
	list_for_each(link, &node.sockets) {
		struct node_socket *socket = container_of(link, struct node_socket, link);

		if (socket->is_lent && !hand_over(socket))
			return;
	}
	warden.is_behind = false;
}

bool warden_lend(struct node_socket *socket)
{
	warden.is_needed = true;
	warden_revive();
	socket->is_lent = socket->is_lent || (warden.pid && hand_over(socket));
	return socket->is_lent;
}
