/*
 * The simulator: an environment for several engines, on a virtual clock and a network that
 * misbehaves by seed. The same configuration and the same calls give the same run.
 *
 * A test calls the engine as a program would, then lets time pass. The engine's copy operations
 * have no context, so a process has one simulation at a time.
 */
#pragma once

#include "fault/injector.h"
#include "nic/congestion.h"
#include "sim/network.h"

#define SIM_MAX_DEVICES 4
#define SIM_MAX_BAD_RANGES 4

/* Device N has the GIDs ::ffff:192.0.2.N+1 and 2001:db8::N+1, or on InfiniBand the LID N+1. */
enum sim_gid {
	SIM_GID_IPV4,
	SIM_GID_IPV6,
};

enum sim_link {
	SIM_LINK_PACKETS, /* encoded RoCEv2 packets, as between hosts */
	SIM_LINK_BURSTS,  /* bursts cut at random packet boundaries, as on one host */
	SIM_LINK_DIRECT,  /* the same, and the direct path */
};

struct sim_config {
	uint64_t seed;
	unsigned device_count;
	enum sim_link link;
	struct network_conditions conditions;
	unsigned full_percent;	/* how often the link has no room for a frame */
	unsigned batch_percent; /* how often one that has arrived too comes with the frame before */
	uint64_t page_delay;	/* to resolve a page fault */
	uint32_t window;	/* see nic_config */
	uint32_t socket_buffer; /* unless 0, connected QPs have congestion control on packets */
	uint32_t max_objects; /* unless 0, a lower limit on QPs and on keys, for a quicker start */
	bool is_infiniband, distinct_keys;
};

struct sim_device {
	struct nic nic;
	struct port port;
	struct sim *sim;
	unsigned index;
	struct list waiters; /* QPs that found no room */
	struct list backlog; /* frames that the engine could not take yet */
	struct congestion congestions[SIM_MAX_DEVICES]; /* by peer */
	bool wants_multicast, has_rules;
	struct injector injector;
};

enum sim_fate {
	SIM_PASS,
	SIM_DROP,
	SIM_HOLD, /* until sim_release() */
};

/* How a test watches and interferes. Each is optional. */
struct sim_hooks {
	/* A packet or burst is leaving @qp. */
	enum sim_fate (*sent)(struct sim *sim, const struct qp *qp,
			      const struct packet_header *header, const void *payload);
	/* An engine has stored these bytes, in the program's memory or in its own. */
	void (*stored)(struct sim *sim, const void *address, size_t length, bool is_atomic);
	void (*observed)(struct sim *sim, const struct event *event);
};

struct bad_range {
	uintptr_t begin, end;
	enum cause cause;
};

/* Embedded by the test. */
struct sim {
	struct sim_config config;
	struct sim_hooks hooks;
	struct network network; /* holds the clock */
	struct random random;
	struct sim_device devices[SIM_MAX_DEVICES];
	uint32_t leased_blocks;
	struct list held;
	struct bad_range bad_ranges[SIM_MAX_BAD_RANGES];
	unsigned bad_range_count;
};

void sim_init(struct sim *sim, const struct sim_config *config, const struct sim_hooks *hooks);
/* Every object has been destroyed. */
void sim_finish(struct sim *sim);

static inline struct sim_device *sim_device_of(struct nic *nic)
{
	return container_of(nic, struct sim_device, nic);
}

/* Lets the engines send what they can. No time passes. */
void sim_settle(struct sim *sim);
/* Goes on to the next arrival or timer. False if there is none until @limit, which may be NEVER. */
bool sim_step(struct sim *sim, uint64_t limit);
void sim_run_for(struct sim *sim, uint64_t duration);

/* Puts a rule in force on the device. dev= and process= have no meaning here. */
int sim_add_rule(struct sim_device *device, const char *text, struct active_rule **active,
		 struct refusal *why);

/* Sends the held frames on their way, in order. */
void sim_release(struct sim *sim);

/* From now on the engines' accesses to this memory fail, after those before it have succeeded. */
void sim_break_memory(struct sim *sim, const void *address, size_t length, enum cause cause);

/* Attributes that connect a QP of any type to one on @peer, to be changed at will. */
struct ibv_qp_attr sim_qp_attr(const struct sim_device *peer, uint32_t peer_qpn);
/* The mask of the step up to @state, which is INIT, RTR or RTS. */
int sim_required_attributes(enum ibv_qp_type type, enum ibv_qp_state state);
/* Takes a QP from RESET, INIT or RTR up to @state, giving each step its required attributes. */
int sim_bring_up(struct qp *qp, const struct ibv_qp_attr *attr, enum ibv_qp_state state,
		 struct refusal *why);
