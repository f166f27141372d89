/* Connected sockets, each of which takes one flow away from a shared socket. */
#include "host/system.h"
#include "host/udp/peer.h"
#include "host/udp/sockets.h"

#include <unistd.h>

static struct udp_receiver *find(const struct udp_link *link, const struct icrc_flow *flow)
{
	for_each_receiver(receiver, link) {
		if (receiver->shared && icrc_flow_equal(&receiver->flow, flow))
			return receiver;
	}
	return NULL;
}

static struct udp_receiver *open_flow(struct udp_receiver *shared, const struct icrc_flow *flow)
{
	UNDISTURBED_SCOPE;
	struct udp_link *link = shared->link;
	int fd = socket_open_beside(shared->watch.fd, flow);
	struct udp_receiver *receiver;
	struct refusal why;

	if (fd < 0 || udp_add_receiver(link, fd, &flow->destination, &why)) {
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	receiver = link->receivers[link->receiver_count - 1];
	receiver->flow = *flow;
	receiver->predecessor = receiver->shared = shared;
	receiver->was_heard = true;
	link->flow_count++;
	if (socket_take_flow(fd, flow))
		return receiver;
	udp_detach(link, fd);
	return NULL;
}

COLD struct udp_receiver *flow_take(struct udp_receiver *shared, const struct icrc_flow *flow)
{
	struct udp_receiver *receiver = find(shared->link, flow);

	if (receiver)
		return receiver->is_given_up ? NULL : receiver;
	return shared->link->flow_count < UDP_MAX_FLOWS ? open_flow(shared, flow) : NULL;
}

/* In two steps, so that nothing is lost: the socket stays until the shared one has emptied it. */
COLD void flow_give_up(struct udp_link *link, const struct icrc_flow *flow)
{
	UNDISTURBED_SCOPE;
	struct udp_receiver *receiver = find(link, flow);

	if (!receiver || receiver->is_given_up)
		return;
	socket_return_flow(receiver->watch.fd, flow);
	receiver->predecessor = NULL;
	receiver->shared->predecessor = receiver;
	receiver->lane = 0;
	receiver->is_given_up = link->has_flows_to_close = true;
	shortcut_forget(link, receiver);
}

COLD void flows_close_spent(struct udp_link *link)
{
	link->has_flows_to_close = false;
	for (unsigned i = link->receiver_count; i--;) {
		struct udp_receiver *receiver = link->receivers[i];

		if (!receiver->is_given_up)
			continue;
		if (receiver->shared->predecessor == receiver) {
			link->has_flows_to_close = true;
		} else {
			udp_drain(receiver);
			udp_detach(link, receiver->watch.fd);
		}
	}
}

COLD void flows_sweep(struct udp_link *link)
{
	for_each_receiver(receiver, link) {
		if (!receiver->shared)
			receiver->predecessor = NULL;
	}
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
	if (leaving->shared) {
		link->flow_count--;
		if (leaving->shared->predecessor == leaving)
			leaving->shared->predecessor = NULL;
	}
	for (unsigned i = link->receiver_count; i--;) {
		if (link->receivers[i]->shared == leaving)
			udp_detach(link, link->receivers[i]->watch.fd);
	}
}
