#include "preload/cm/channel.h"

#include "host/process.h"
#include "preload/cm/marshal.h"

#include <stdlib.h>

/*
 * Clients here connect far faster than on hardware, and a dropped request costs seconds. So a full
 * backlog drops requests only once its listener has read none for this long.
 */
#define BACKLOG_GRACE (100 * MILLISECOND)
/* For each ID: ESTABLISHED, DISCONNECTED and TIMEWAIT_EXIT may all be unread. */
#define SPARES_PER_ID 3
#define MOST_SPARES 256

struct queued_event {
	struct list in_channel, in_id;
	struct cm_id *id;      /* that it counts against */
	struct cm_id *request; /* the new ID of a connect request */
	struct group *group;
	struct rdma_ucm_event_resp reply;
};

static void enqueue(struct channel *channel, struct queued_event *event)
{
	list_append(&channel->events, &event->in_channel);
	channel->has_events = true;
	event_fd_add(&channel->fd);
}

static void dequeue(struct channel *channel, struct queued_event *event)
{
	list_remove(&event->in_channel);
	channel->has_events = !list_is_empty(&channel->events);
	event_fd_take(&channel->fd);
}

static bool wants_spare(const struct cm_file *file, size_t ids)
{
	return file->spare_count < MIN(SPARES_PER_ID * ids, MOST_SPARES);
}

static void add_spare(struct cm_file *file, struct queued_event *event)
{
	list_append(&file->spare_events, &event->in_channel);
	file->spare_count++;
}

static struct queued_event *take_spare(struct cm_file *file)
{
	if (!file->spare_count)
		return NULL;
	file->spare_count--;
	return container_of(list_pop(&file->spare_events), struct queued_event, in_channel);
}

static bool stock_spares(struct cm_file *file, size_t ids)
{
	while (wants_spare(file, ids)) {
		struct queued_event *event = malloc(sizeof(*event));

		if (!event)
			return false;
		add_spare(file, event);
	}
	return true;
}

static struct queued_event *add_event(struct cm_id *id, const struct rdma_ucm_event_resp *reply)
{
	struct queued_event *event = malloc(sizeof(*event)) ?: take_spare(id->channel->file);

	if (!event)
		return NULL;
	*event = (struct queued_event){ .id = id, .reply = *reply };
	event->reply.uid = id->cookie;
	event->reply.id = handle_of(&id->by_handle);
	list_append(&id->events, &event->in_id);
	enqueue(id->channel, event);
	return event;
}

static void drop_event(struct queued_event *event)
{
	struct cm_file *file = event->id->channel->file;

	dequeue(event->id->channel, event);
	list_remove(&event->in_id);
	if (wants_spare(file, file->ids.count))
		add_spare(file, event);
	else
		free(event);
}

int id_post_event(struct cm_id *id, const struct rdma_ucm_event_resp *event, struct refusal *why)
{
	return add_event(id, event) ? 0 : refuse_out_of_memory(why);
}

bool channel_take_event(struct channel *channel, struct rdma_ucm_event_resp *reply)
{
	struct queued_event *event;

	if (!channel->has_events)
		return false;
	event = container_of(channel->events.next, struct queued_event, in_channel);
	*reply = event->reply;
	event->id->events_reported++;
	if (event->group)
		event->group->events_reported++;
	if (event->request) {
		event->id->requests--;
		event->id->last_progress = host_now();
		event->request->listener = NULL;
	}
	drop_event(event);
	return true;
}

static void report(struct endpoint *endpoint, const struct endpoint_event *happened)
{
	struct cm_id *id = container_of(endpoint, struct cm_id, endpoint);
	bool is_request = happened->type == ENDPOINT_EVENT_CONNECT_REQUEST;
	struct rdma_ucm_event_resp reply;
	struct queued_event *event;

	/* As in Linux, the failure of one not yet accepted shows only in rdma_accept(). */
	if (!is_request && (!id->cookie || id->has_lost_device))
		return;
	marshal_event(endpoint, happened, &reply);
	event = add_event(is_request ? id->listener : id, &reply);
	if (!event) {
		log_line("rdma_cm: out of memory: an event for %s is lost",
			 address_text(&endpoint->local).text);
	} else if (is_request) {
		event->request = id;
		event->reply.id = handle_of(&id->by_handle);
		id->listener->requests++;
	}
}

static void hear_device(struct port_listener *listener, enum ibv_event_type type)
{
	struct cm_file *file = container_of(listener, struct device_watch, listener)->file;
	bool is_removed = type == IBV_EVENT_DEVICE_FATAL;
	struct endpoint_event event = { is_removed ? ENDPOINT_EVENT_DEVICE_REMOVAL :
						     ENDPOINT_EVENT_ADDRESS_CHANGE };

	if (!is_removed && type != PORT_EVENT_FAILOVER)
		return;
	list_for_each(node, &file->all_ids) {
		struct cm_id *id = container_of(node, struct cm_id, in_file);

		if (id->endpoint.has_device && id->endpoint.attachment.device == listener->device) {
			report(&id->endpoint, &event);
			id->has_lost_device |= is_removed;
		}
	}
}

void file_watch_devices(struct cm_file *file)
{
	list_init(&file->all_ids);
	for (unsigned i = 0; i < process_settings()->devices; i++) {
		file->devices[i] =
			(struct device_watch){ { .device = i, .hear = hear_device }, file };
		host_add_port_listener(file->service->host, &file->devices[i].listener);
	}
}

static int spawn(struct endpoint *endpoint, struct endpoint **spawned)
{
	struct cm_id *listener = container_of(endpoint, struct cm_id, endpoint), *id;
	struct refusal why;

	if (!listener->requests)
		listener->last_progress = host_now();
	if (listener->requests >= listener->backlog &&
	    host_now() - listener->last_progress > BACKLOG_GRACE) {
		log_line(
			"rdma_listen(%s): the backlog of %u is full: a request is dropped, and its "
			"sender will repeat it in 5 s",
			address_text(&endpoint->local).text, listener->backlog);
		return EAGAIN;
	}
	if (id_create(listener->channel, endpoint->space, endpoint->qp_type, &id, &why))
		return ENOMEM;
	id->listener = listener;
	*spawned = &id->endpoint;
	return 0;
}

static struct hash_node *find_handle(struct hash_table *table, uint32_t handle)
{
	return hash_table_find(table, (struct hash_key){ 0, handle });
}

/* librdmacm keeps UINT32_MAX to mean "none". */
static void give_handle(struct cm_file *file, struct hash_table *table, struct hash_node *node)
{
	do
		file->last_handle = (file->last_handle + 1) & INT32_MAX;
	while (find_handle(table, file->last_handle));
	hash_table_insert(table, node, (struct hash_key){ 0, file->last_handle });
}

int id_create(struct channel *channel, unsigned space, enum ibv_qp_type qp_type, struct cm_id **id,
	      struct refusal *why)
{
	static const struct endpoint_ops ops = { spawn, report };
	struct cm_file *file = channel->file;
	struct cm_id *new =
		stock_spares(file, file->ids.count + 1) ? calloc(1, sizeof(*new)) : NULL;
	int error;

	if (!new)
		return refuse_out_of_memory(why);
	error = endpoint_init(&new->endpoint, file->service, &ops, space, qp_type, why);
	if (error) {
		free(new);
		return error;
	}
	new->channel = channel;
	list_init(&new->events);
	list_init(&new->groups);
	list_append(&channel->ids, &new->node);
	list_append(&file->all_ids, &new->in_file);
	give_handle(file, &file->ids, &new->by_handle);
	*id = new;
	return 0;
}

int id_find(struct channel *channel, uint32_t handle, struct cm_id **id, struct refusal *why)
{
	struct hash_node *node = find_handle(&channel->file->ids, handle);

	if (!node)
		return refuse(why, ENOENT, "there is no such ID: it may have been destroyed");
	*id = container_of(node, struct cm_id, by_handle);
	if ((*id)->channel != channel || (*id)->listener)
		return refuse(why, EINVAL, "the ID belongs to another event channel");
	return 0;
}

static void free_id(struct cm_id *id)
{
	endpoint_destroy(&id->endpoint);
	hash_table_remove(&id->channel->file->ids, &id->by_handle);
	list_remove(&id->node);
	list_remove(&id->in_file);
	free(id);
}

void id_destroy(struct cm_id *id)
{
	list_for_each(node, &id->groups)
		group_leave(container_of(node, struct group, node));
	list_for_each(node, &id->events) {
		struct queued_event *event = container_of(node, struct queued_event, in_id);

		if (event->request)
			free_id(event->request);
		drop_event(event);
	}
	free_id(id);
}

/* A listener is older than its requests, so it comes first and takes them along. */
void channel_destroy_ids(struct channel *channel)
{
	while (!list_is_empty(&channel->ids))
		id_destroy(container_of(list_pop(&channel->ids), struct cm_id, node));
}

static void move_id(struct cm_id *id, struct channel *to)
{
	id->channel = to;
	list_remove(&id->node);
	list_append(&to->ids, &id->node);
}

void id_migrate(struct cm_id *id, struct channel *to)
{
	struct channel *from = id->channel;

	move_id(id, to);
	list_for_each(node, &id->events) {
		struct queued_event *event = container_of(node, struct queued_event, in_id);

		if (event->request)
			move_id(event->request, to);
		dequeue(from, event);
		enqueue(to, event);
	}
}

int group_join(struct cm_id *id, const struct cm_address *address, uint64_t cookie,
	       struct group **group, struct refusal *why)
{
	struct cm_file *file = id->channel->file;
	struct rdma_ucm_event_resp reply;
	struct endpoint_event joined;
	struct queued_event *event;
	int error = endpoint_join(&id->endpoint, address, &joined, why);

	if (error)
		return error;
	marshal_event(&id->endpoint, &joined, &reply);
	*group = calloc(1, sizeof(**group));
	event = *group ? add_event(id, &reply) : NULL;
	if (!event) {
		free(*group);
		return refuse_out_of_memory(why);
	}
	(*group)->id = id;
	list_append(&id->groups, &(*group)->node);
	give_handle(file, &file->groups, &(*group)->by_handle);
	event->group = *group;
	event->reply.uid = cookie;
	event->reply.id = handle_of(&(*group)->by_handle);
	return 0;
}

int group_find(struct channel *channel, uint32_t handle, struct group **group, struct refusal *why)
{
	struct hash_node *node = find_handle(&channel->file->groups, handle);

	*group = node ? container_of(node, struct group, by_handle) : NULL;
	if (!*group || (*group)->id->channel != channel)
		return refuse(why, ENOENT, "no ID of this channel has joined that group");
	return 0;
}

void group_leave(struct group *group)
{
	list_for_each(node, &group->id->events) {
		struct queued_event *event = container_of(node, struct queued_event, in_id);

		if (event->group == group)
			drop_event(event);
	}
	hash_table_remove(&group->id->channel->file->groups, &group->by_handle);
	list_remove(&group->node);
	free(group);
}
