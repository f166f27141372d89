/*
 * An event channel, its IDs and their events. Everything here is used with the service's lock held.
 *
 * librdmacm makes rdma_destroy_id() wait until the program has acknowledged as many events as we
 * say it was given, so the counts must be exact. A connect request counts against the listener.
 */
#pragma once

#include "config/settings.h"
#include "host/cm/endpoint.h"
#include "host/event_fd.h"
#include "preload/cm/ack_watch.h"

#include <rdma/rdma_user_cm.h>

struct device_watch {
	struct port_listener listener;
	struct cm_file *file;
};

/* What all the channels of a process share. */
struct cm_file {
	struct cm_service *service;
	struct hash_table ids, groups; /* by handle */
	uint32_t last_handle;
	struct list spare_events; /* for news that comes while there is no memory */
	unsigned spare_count;
	struct list all_ids;
	struct device_watch devices[MAX_DEVICES];
	struct ack_watch ack_watch;
};

struct channel {
	_Atomic ino_t inode; /* of the descriptor; 0 while closed */
	struct cm_file *_Atomic file;
	struct event_fd fd;
	struct list ids, events;
	bool has_events;
};

struct cm_id {
	struct endpoint endpoint;
	struct channel *channel;
	struct list node, in_file, events, groups;
	bool has_lost_device; /* it can only be destroyed */
	struct hash_node by_handle;
	uint64_t cookie; /* librdmacm's. It gives one for a new connection only when it accepts */
	uint32_t events_reported;
	uint32_t backlog, requests; /* a listener's limit, and its unreported requests */
	uint64_t last_progress;	    /* when one was last reported, or there were none */
	struct cm_id *listener;	    /* until the request is reported */
};

/* A multicast group that an ID has joined. */
struct group {
	struct cm_id *id;
	struct list node;
	struct hash_node by_handle;
	uint32_t events_reported;
};

static inline uint32_t handle_of(const struct hash_node *by_handle)
{
	return (uint32_t)by_handle->key.low;
}

/* Has what happens to a device reported to the IDs on it. */
void file_watch_devices(struct cm_file *file);

int id_create(struct channel *channel, unsigned space, enum ibv_qp_type qp_type, struct cm_id **id,
	      struct refusal *why);
int id_find(struct channel *channel, uint32_t handle, struct cm_id **id, struct refusal *why);
/* Both take along its events, and the requests that the program has yet to hear of. */
void id_destroy(struct cm_id *id);
void id_migrate(struct cm_id *id, struct channel *to);

int group_join(struct cm_id *id, const struct cm_address *address, uint64_t cookie,
	       struct group **group, struct refusal *why);
int group_find(struct channel *channel, uint32_t handle, struct group **group, struct refusal *why);
void group_leave(struct group *group);

/* Queues an event whose ID and cookie are filled in here. */
int id_post_event(struct cm_id *id, const struct rdma_ucm_event_resp *event, struct refusal *why);
/* False if there is none. */
bool channel_take_event(struct channel *channel, struct rdma_ucm_event_resp *event);
void channel_destroy_ids(struct channel *channel);

/* The channel that @fd is, or NULL. Needs no lock. */
struct channel *channel_of(int fd);
