#include "host/cm/service.h"

#include "host/cm/endpoint.h"
#include "host/cm/remote.h"
#include "host/process.h"
#include "host/tap/tap.h"
#include "host/udp/reception.h"

#include <stdlib.h>

#define FIRST_PAUSE (100 * MICROSECOND)
#define LONGEST_PAUSE (100 * MILLISECOND)

/*
 * What the link would not take for one member, in order. The protocol would get over losing it, but
 * only after seconds, and a burst of connections fills the link easily.
 */
struct outbox {
	struct list node, letters;
	uint32_t member;
	uint64_t pause, next_attempt;
};

struct letter {
	struct list node;
	struct path path;
	uint8_t mad[MAD_SIZE];
};

static struct cm_service *service_of(struct cm *cm)
{
	return container_of(cm, struct cm_service, cm);
}

static struct outbox *find_outbox(struct cm_service *service, uint32_t member)
{
	list_for_each(node, &service->outboxes) {
		struct outbox *outbox = container_of(node, struct outbox, node);

		if (outbox->member == member)
			return outbox;
	}
	return NULL;
}

static struct outbox *add_outbox(struct cm_service *service, uint32_t member)
{
	struct outbox *outbox = malloc(sizeof(*outbox));

	if (!outbox)
		return NULL;
	*outbox = (struct outbox){ .member = member, .pause = FIRST_PAUSE };
	list_init(&outbox->letters);
	list_append(&service->outboxes, &outbox->node);
	return outbox;
}

static void free_outbox(struct outbox *outbox)
{
	list_for_each(node, &outbox->letters)
		free(container_of(node, struct letter, node));
	list_remove(&outbox->node);
	free(outbox);
}

/* A member that turns out to be gone gets an outbox too, since we may not call back from here. */
static void send_mad(struct cm *cm, const struct cm_peer *peer, const uint8_t mad[MAD_SIZE])
{
	struct cm_service *service = service_of(cm);
	struct outbox *outbox = find_outbox(service, peer->member);
	struct letter *letter;

	if (cm_peer_is_remote(peer)) {
		reception_send(service->host, &peer->path, mad);
		return;
	}
	if (!outbox && !host_send(service->host, peer->member, mad, MAD_SIZE, &peer->path))
		return;
	if (!outbox)
		outbox = add_outbox(service, peer->member);
	letter = outbox ? malloc(sizeof(*letter)) : NULL;
	if (!letter)
		return;
	letter->path = peer->path;
	memcpy(letter->mad, mad, MAD_SIZE);
	list_append(&outbox->letters, &letter->node);
}

static int flush_outbox(struct cm_service *service, struct outbox *outbox)
{
	while (!list_is_empty(&outbox->letters)) {
		struct letter *letter = container_of(outbox->letters.next, struct letter, node);
		int error = host_send(service->host, outbox->member, letter->mad, MAD_SIZE,
				      &letter->path);

		if (error)
			return error;
		free(container_of(list_pop(&outbox->letters), struct letter, node));
		outbox->pause = FIRST_PAUSE;
	}
	return 0;
}

static void update_deadline(struct cm_service *service)
{
	uint64_t deadline =
		MIN(cm_deadline(&service->cm), service->alarm ? service->alarm->deadline : NEVER);

	list_for_each(node, &service->outboxes)
		deadline = MIN(deadline, container_of(node, struct outbox, node)->next_attempt);
	service->hooks.deadline = deadline;
}

static void receive_mad(struct cm *cm, const struct cm_peer *from, const void *mad, size_t length)
{
	cm_receive(cm, from, mad, length);
	update_deadline(service_of(cm));
}

/* Also for one that a rule has kept waiting, when no call of ours is in progress. */
static void post_mad(struct cm *cm, const struct cm_peer *to, const uint8_t mad[MAD_SIZE])
{
	send_mad(cm, to, mad);
	update_deadline(service_of(cm));
}

static const struct tap_manager manager = { post_mad, receive_mad };

static void transmit(struct cm *cm, const struct cm_peer *to, const uint8_t mad[MAD_SIZE])
{
	if (!tap_takes_message(service_of(cm)->host, DIRECTION_OUT, to, mad, MAD_SIZE))
		send_mad(cm, to, mad);
}

static void receive(struct host_service *hooks, const void *message, size_t length,
		    const struct path *path, uint32_t from_member)
{
	struct cm_service *service = container_of(hooks, struct cm_service, hooks);
	struct cm_peer from = { path_reversed(path), from_member };

	if (!tap_takes_message(service->host, DIRECTION_IN, &from, message, length))
		receive_mad(&service->cm, &from, message, length);
}

static void member_gone(struct host_service *hooks, uint32_t member)
{
	struct cm_service *service = container_of(hooks, struct cm_service, hooks);
	struct outbox *outbox;

	cm_member_gone(&service->cm, member);
	outbox = find_outbox(service, member);
	if (outbox)
		free_outbox(outbox);
	update_deadline(service);
}

static void bounce(struct host_service *hooks, const void *message, int error)
{
	struct cm_service *service = container_of(hooks, struct cm_service, hooks);

	cm_bounce(&service->cm, message, error);
	update_deadline(service);
}

static void expire(struct host_service *hooks, uint64_t now)
{
	struct cm_service *service = container_of(hooks, struct cm_service, hooks);

	list_for_each(node, &service->outboxes) {
		struct outbox *outbox = container_of(node, struct outbox, node);
		int error = outbox->next_attempt <= now ? flush_outbox(service, outbox) : EBUSY;

		if (!error) {
			free_outbox(outbox);
		} else if (error == EHOSTUNREACH) {
			member_gone(hooks, outbox->member);
		} else if (error != EBUSY) {
			outbox->next_attempt = now + outbox->pause;
			outbox->pause = MIN(2 * outbox->pause, LONGEST_PAUSE);
		}
	}
	cm_expire(&service->cm);
	if (service->alarm && service->alarm->deadline <= now)
		service->alarm->ring(service->alarm, now);
	update_deadline(service);
}

static uint64_t read_clock(struct cm *cm)
{
	return host_now();
}

static uint32_t draw_random(struct cm *cm)
{
	return host_random(service_of(cm)->host);
}

static const struct cm_ops ops = {
	.now = read_clock,
	.random = draw_random,
	.send = transmit,
	.request = endpoint_handle_request,
	.event = endpoint_handle_event,
};

static bool attach(struct cm_service *service)
{
	if (!cm_init(&service->cm, &ops))
		return false;
	if (!bindings_init(&service->bindings, service->host)) {
		cm_free(&service->cm);
		return false;
	}
	service->cm.id_base = host_member(service->host) >> QPN_BLOCK_SHIFT << ID_RANDOM_BITS;
	service->cm.id_mask = (1U << ID_RANDOM_BITS) - 1;
	service->guid_salt = host_random(service->host);
	service->cm.never_gives_up = !process_settings()->timeouts;
	list_init(&service->outboxes);
	service->hooks = (struct host_service){ receive, member_gone, bounce, expire, NEVER };
	host_set_service(service->host, &service->hooks);
	tap_set_manager(service->host, &service->cm, &manager);
	return true;
}

int cm_service_start(struct cm_service **service, struct refusal *why)
{
	struct host *host;
	bool is_attached = false;
	int error = host_acquire(&host, why);

	if (error)
		return error;
	*service = calloc(1, sizeof(**service));
	if (*service) {
		(*service)->host = host;
		host_enter(host);
		is_attached = attach(*service);
		host_leave(host);
	}
	if (is_attached)
		return 0;
	free(*service);
	host_release(host);
	return refuse_out_of_memory(why);
}

bool cm_service_enter(struct cm_service *service)
{
	return host_enter(service->host) != NULL;
}

void cm_service_leave(struct cm_service *service)
{
	update_deadline(service);
	host_leave(service->host);
}
