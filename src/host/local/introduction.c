/*
 * A user may have only RLIMIT_NOFILE descriptors on their way through sockets, which a few dozen
 * processes that all meet at once exceed. To wait for room would keep us from making any, so the
 * greeting is owed, and its channel is used meanwhile.
 */
#include "host/custody.h"
#include "host/engine.h"
#include "host/local/greeting.h"
#include "host/local/peer.h"
#include "host/process.h"
#include "host/system.h"

#include <sys/socket.h>

#define ROUNDS_TO_COMPLAIN 2000

void connection_forget_greeting(struct connection *connection)
{
	if (connection_owes_greeting(connection) && connection->is_outbound)
		custody_close(connection->channel_fd);
	list_remove(&connection->owing_link);
}

/* False if it is still owed. */
static bool try_to_greet(struct connection *connection)
{
	const struct local_link *link = connection->link;

	if (!greeting_send(connection->watch.fd, &link->greeting,
			   (int[]){ link->home_fd, connection->channel_fd })) {
		if (errno == ETOOMANYREFS)
			return false;
		/* A hang-up is handled as ever, but a gone caller has left a channel to read. */
		if (connection->is_outbound)
			shutdown(connection->watch.fd, SHUT_RDWR);
	}
	connection_forget_greeting(connection);
	return true;
}

void connection_greet(struct connection *connection, int channel_fd)
{
	struct local_link *link = connection->link;

	connection->channel_fd = channel_fd;
	list_append(&link->owing, &connection->owing_link);
	if (try_to_greet(connection))
		return;
	if (connection->is_outbound)
		custody_hide(connection->channel_fd = above_stdio(channel_fd));
	link->next_greeting = host_now() + TICK;
	progress_wake_by(link->host, link->next_greeting);
}

COLD void local_greet_again(struct local_link *link, uint64_t now)
{
	UNDISTURBED_SCOPE;

	branches_rejoin(link->host);
	link->next_greeting = now + TICK;
	while (local_owes_greetings(link) &&
	       try_to_greet(container_of(link->owing.next, struct connection, owing_link)))
		link->fruitless_rounds = 0;
	if (local_owes_greetings(link) && ++link->fruitless_rounds == ROUNDS_TO_COMPLAIN)
		log_line("cannot reach another process, for this user has more descriptors waiting "
			 "in "
			 "sockets than ulimit -n allows");
}
