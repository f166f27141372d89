/*
 * Completion channels.
 *
 * An event normally joins the channel's queue, which makes its descriptor readable. But a thread in
 * ibv_get_cq_event() first drives the engine for a moment, and an event that comes meanwhile goes
 * straight to it, with no system call.
 */
#include "preload/verbs/events.h"
#include "preload/verbs/objects.h"

struct channel_spinner {
	bool has_arrived;
	struct verbs_cq *cq;
};

static int open_channel(struct verbs_channel *channel, struct refusal *why)
{
	notifier_init(&channel->notifier, channel->object.context->nic);
	return event_fd_open(&channel->events, why);
}

static void disown_channel(struct object *object)
{
	struct verbs_channel *channel = (struct verbs_channel *)object;

	if (channel->ibv.fd >= 0)
		event_fd_close(&channel->events);
	channel->ibv.fd = -1;
}

static int destroy_channel(struct object *object, struct refusal *why)
{
	disown_channel(object);
	notifier_finish(&((struct verbs_channel *)object)->notifier);
	return 0;
}

static const struct object_type channel_type = {
	.noun = "channel",
	.create_verb = "ibv_create_comp_channel",
	.destroy_verb = "ibv_destroy_comp_channel",
	.destroy = destroy_channel,
	.disown = disown_channel,
};

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct verbs_channel *channel = object_new(context, &channel_type, sizeof(*channel));
	struct refusal why;
	int error = object_create(channel, &why, open_channel(channel, &why), NULL);

	if (error)
		return verb_failed_null(error, &why, "ibv_create_comp_channel(%s)",
					context->device->name);
	channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->events.fd };
	return &channel->ibv;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return object_destroy(&to_channel(channel)->object);
}

void channel_notify(struct nic_owner *owner)
{
	struct verbs_cq *cq = container_of(owner, struct verbs_cq, object.owner);
	struct verbs_channel *channel;

	if (!cq->ibv.channel || cq->object.is_muted)
		return;
	channel = to_channel(cq->ibv.channel);
	if (channel->spinner) {
		*channel->spinner = (struct channel_spinner){ .has_arrived = true, .cq = cq };
		channel->spinner = NULL;
		events_count_delivery(&cq->object);
		return;
	}
	notifier_raise(&channel->notifier, cq->engine);
	event_fd_add(&channel->events);
}

void channel_drop_events(struct object *object)
{
	struct verbs_cq *cq = (struct verbs_cq *)object;

	if (!cq->ibv.channel)
		return;

	struct verbs_channel *channel = to_channel(cq->ibv.channel);

	for (uint32_t count = notifier_drop(&channel->notifier, cq->engine); count; count--)
		event_fd_take(&channel->events);
}

static struct host *spin_for_event(struct host *host, struct verbs_channel *channel,
				   struct verbs_cq **cq)
{
	struct channel_spinner spinner = { 0 };

	channel->spinner = &spinner;
	/* The spin lets go of the lock, and a destroy waits for it as for an event. */
	events_count_delivery(&channel->object);
	host = host_spin(host, &channel->notifier.nic, &spinner.has_arrived);
	if (!spinner.has_arrived)
		channel->spinner = NULL;
	events_acknowledge(&channel->object, 1);
	*cq = spinner.cq;
	return host;
}

static int take_event(struct verbs_channel *channel, bool may_spin, struct verbs_cq **cq,
		      struct refusal *why)
{
	struct host *host = host_enter_home(&channel->notifier.nic);

	if (!host)
		return refuse_inherited(why);

	struct cq *next = notifier_take(&channel->notifier);

	*cq = next ? container_of(next->owner, struct verbs_cq, object.owner) : NULL;
	if (next) {
		events_count_delivery(&(*cq)->object);
		event_fd_take(&channel->events);
	} else if (may_spin && !channel->spinner) {
		host = spin_for_event(host, channel, cq);
	}
	host_leave(host);
	return *cq ? 0 : EAGAIN;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **event_cq,
			    void **cq_context)
{
	struct verbs_channel *channel = to_channel(ibv);
	/* To ask for O_NONBLOCK would cost a system call, so the last wait speaks for this one. */
	bool may_spin = !channel->is_nonblocking;
	struct verbs_cq *cq;
	struct refusal why;
	int error, fd = ibv->fd; /* the channel may be gone after the spin */

	/* Programs stop their event threads by cancelling them here, however busy they are. */
	pthread_testcancel();
	error = object_check_verb(&channel->object, "ibv_get_cq_event", &why);
	while (!error && (error = take_event(channel, may_spin, &cq, &why)) == EAGAIN) {
		error = event_fd_wait(fd);
		if (error == EAGAIN || !error)
			channel->is_nonblocking = error;
		if (error) {
			errno = error;
			return -1;
		}
		may_spin = false;
	}
	if (error) {
		verb_failed(error, &why, "ibv_get_cq_event(channel %#x)", channel->object.number);
		return -1;
	}
	*event_cq = &cq->ibv;
	*cq_context = cq->ibv.cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	/* Some programs read this to learn how many they have yet to acknowledge. */
	__atomic_fetch_add(&cq->comp_events_completed, count, __ATOMIC_RELAXED);
	events_acknowledge(&to_cq(cq)->object, count);
}
