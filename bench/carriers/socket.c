/* A socket: tcp, rsocket or rds. Sends block, and receives are polled. */
#include "meter/meeting.h"

#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <stdlib.h>

/* glibc declares some of these with a transparent union for the address. */
struct calls {
	typeof(socket) *socket;
	typeof(setsockopt) *setsockopt;
	typeof(bind) *bind;
	typeof(listen) *listen;
	typeof(accept) *accept;
	typeof(connect) *connect;
	typeof(send) *send;
	typeof(recv) *recv;
};

static const struct calls libc = { socket, setsockopt, bind, listen, accept, connect, send, recv };
static const struct calls rsockets = { rsocket, rsetsockopt, rbind, rlisten,
				       raccept, rconnect,    rsend, rrecv };

struct sock {
	const struct calls *calls;
	int fd;
	uint8_t *message;
	size_t received;
};

static void turn_on(const struct sock *sock, int level, int name)
{
	const int on = 1;

	require(!sock->calls->setsockopt(sock->fd, level, name, &on, sizeof(on)), "setsockopt");
}

static void bind_own(const struct sock *sock, const struct end *end)
{
	require(!sock->calls->bind(sock->fd, (const struct sockaddr *)&end->address,
				   sizeof(end->address)),
		"bind");
}

static void connect_peer(const struct sock *sock, const struct end *end)
{
	require(!sock->calls->connect(sock->fd, (const struct sockaddr *)&end->peer_address,
				      sizeof(end->peer_address)),
		"connect");
}

static void open_stream(struct sock *sock, const struct end *end)
{
	turn_on(sock, SOL_SOCKET, SO_REUSEADDR);
	if (!end->is_client) {
		bind_own(sock, end);
		require(!sock->calls->listen(sock->fd, 1), "listen");
	}
	meet(end);
	if (end->is_client)
		connect_peer(sock, end);
	else
		sock->fd = sock->calls->accept(sock->fd, (struct sockaddr *)NULL, NULL);
	require(sock->fd >= 0, "accept");
	if (end->is_ping_pong)
		turn_on(sock, IPPROTO_TCP, TCP_NODELAY);
}

static void open_socket(struct end *end)
{
	struct sock *sock = allocate(sizeof(*sock));
	bool is_rds = has_word("rds");

	if (is_rds + has_word("tcp") + has_word("rsocket") != 1)
		errx(EXIT_FAILURE, "say tcp, rsocket or rds");
	sock->calls = has_word("rsocket") ? &rsockets : &libc;
	sock->fd = sock->calls->socket(is_rds ? AF_RDS : AF_INET,
				       is_rds ? SOCK_SEQPACKET : SOCK_STREAM, 0);
	require(sock->fd >= 0, "socket");
	if (is_rds) {
		bind_own(sock, end);
		connect_peer(sock, end);
	} else {
		open_stream(sock, end);
	}
	end->state = sock;
}

static bool send_message(struct end *end, bool is_last)
{
	const struct sock *sock = end->state;
	const uint8_t *message = buffer_next(&end->near, end->size);

	for (size_t sent = 0; sent < end->size;) {
		ssize_t length = sock->calls->send(sock->fd, message + sent, end->size - sent, 0);

		require(length > 0, "send");
		sent += length;
	}
	return true;
}

static unsigned receive_part(struct end *end, bool may_block)
{
	struct sock *sock = end->state;
	ssize_t length;

	if (!end->to_receive)
		return 0;
	sock->message = sock->message ?: buffer_next(&end->far, end->size);
	length = sock->calls->recv(sock->fd, sock->message + sock->received,
				   end->size - sock->received, MSG_DONTWAIT);
	require(length > 0 || (length && errno == EAGAIN), "recv");
	sock->received += MAX(length, 0);
	if (sock->received < end->size)
		return 0;
	sock->message = NULL;
	sock->received = 0;
	return 1;
}

const struct carrier carrier = { open_socket, send_message, receive_part };
