/* Connected sockets, each of which takes one flow away from a shared socket. */
#include "host/system.h"
#include "host/udp/peer.h"
#include "host/udp/sockets.h"

#include <sys/syscall.h>
#include <unistd.h>

#define READS_WHILE_BOUND 2

static struct udp_receiver *find(const struct udp_link *link, const struct icrc_flow *flow)
{
	for_each_receiver(receiver, link) {
		if (receiver->shared && icrc_flow_equal(&receiver->flow, flow))
			return receiver;
	}
	return NULL;
}

/*
 * From bind() to connect() the new socket gets every flow to its address. So the shared one is
 * emptied then, and the new one next, which keeps each of our flows in order. That time has to be
 * short, since other processes' flows take a detour in it.
 */
static bool divert(struct udp_receiver *receiver, struct udp_receiver *shared,
		   const struct icrc_flow *flow)
{
	udp_drain(shared, READS_TO_SETTLE);
	if (shared->is_flowing || !socket_take_address(receiver->watch.fd, &flow->destination))
		return false;
	udp_drain(shared, READS_WHILE_BOUND);

	bool is_connected = socket_take_flow(receiver->watch.fd, flow);

	receiver->flow = *flow;
	receiver->shared = shared;
	receiver->was_heard = true;
	shared->link->flow_count++;
	udp_drain(receiver, is_connected ? READS_TO_SETTLE : READS_TO_EMPTY);
	return is_connected;
}

static struct udp_receiver *open_flow(struct udp_receiver *shared, struct icrc_flow flow)
{
	UNDISTURBED_SCOPE;
	struct udp_link *link = shared->link;
	int fd = socket_open_beside(shared->watch.fd, &flow);
	struct udp_receiver *receiver;
	struct refusal why;

	if (fd < 0 || udp_add_receiver(link, fd, &flow.destination, &why)) {
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	receiver = link->receivers[link->receiver_count - 1];
	if (divert(receiver, shared, &flow))
		return receiver;
	udp_detach(link, fd);
	return NULL;
}

COLD struct udp_receiver *flow_take(struct udp_receiver *shared, const struct icrc_flow *flow)
{
	struct udp_receiver *receiver = find(shared->link, flow);

	if (!receiver && shared->link->flow_count < UDP_MAX_FLOWS)
		receiver = open_flow(shared, *flow);
	return receiver && !receiver->is_given_up ? receiver : NULL;
}

/* In two steps, so that nothing is lost: the socket stays until the shared one has emptied it. */
COLD void flow_give_up(struct udp_link *link, const struct icrc_flow *flow)
{
	UNDISTURBED_SCOPE;
	struct udp_receiver *receiver = find(link, flow);

	if (!receiver || receiver->is_given_up)
		return;
	socket_return_flow(receiver->watch.fd, flow);
	receiver->lane = 0;
	receiver->is_given_up = receiver->shared->has_flows_back = link->has_flows_to_close = true;
	shortcut_forget(link, receiver);
}

/* Only once a flow's next packet is here is it certain that none is still on its way there. */
COLD bool flows_follow_back(struct udp_receiver *shared)
{
	UNDISTURBED_SCOPE;

	if (syscall(SYS_recvfrom, shared->watch.fd, NULL, 0, MSG_PEEK | MSG_DONTWAIT, NULL, NULL) <
	    0)
		return false;
	shared->has_flows_back = false;
	for_each_receiver(receiver, shared->link) {
		if (receiver->shared == shared && receiver->is_given_up)
			udp_drain(receiver, READS_TO_EMPTY);
	}
	return true;
}

COLD void flows_close_spent(struct udp_link *link)
{
	link->has_flows_to_close = false;
	for (unsigned i = link->receiver_count; i--;) {
		struct udp_receiver *receiver = link->receivers[i];

		if (!receiver->is_given_up)
			continue;
		if (receiver->shared->has_flows_back || udp_read(receiver) || link->aside.size)
			link->has_flows_to_close = true;
		else
			udp_detach(link, receiver->watch.fd);
	}
}

COLD void flows_sweep(struct udp_link *link)
{
	for_each_receiver(receiver, link)
		receiver->has_flows_back = false;
	flows_close_spent(link);
	for_each_receiver(receiver, link) {
		if (receiver->lane && !receiver->was_heard)
			flow_give_up(link, &receiver->flow);
		receiver->was_heard = false;
	}
}

void flows_forget(struct udp_link *link, const struct udp_receiver *leaving)
{
	shortcut_forget(link, leaving);
	link->flow_count -= leaving->shared != NULL;
	for (unsigned i = link->receiver_count; i--;) {
		if (link->receivers[i]->shared == leaving)
			udp_detach(link, link->receivers[i]->watch.fd);
	}
}
