/*
 * The engine: an RNIC with no system calls, threads, clock or global state.
 *
 * Work requests, packets and the time go in; packets, completions, events and the next deadline
 * come out. All else it asks of its environment, through struct nic_ops. The host and the
 * simulator are the two environments.
 *
 * The environment lets one thread in at a time, and calls nic_run() after any other call for as
 * long as nic_has_work(). No operation of the environment calls back into the engine, except where
 * it says so.
 */
#pragma once

#include "base/list.h"
#include "base/refusal.h"
#include "nic/address_map.h"
#include "nic/aperture.h"
#include "nic/arbiter.h"
#include "nic/port.h"
#include "nic/timer.h"

#include <sys/uio.h>

struct injection_site;
struct nic;
struct qp;
struct verdict;

/* A burst on its way out. The payload is still where the program put it. */
struct burst {
	struct packet_header header;
	const struct path *path;
	const struct iovec *pieces; /* read them with dma_gather() */
	unsigned piece_count;
};

/* One packet of a SEND or WRITE. The last three repeat the header, for the compiler to see. */
struct lone_packet {
	const struct packet_header *header;
	const struct path *path;
	const void *payload;
	uint32_t length;
	uint8_t transport, operation;
};

/* What a link did with a burst. It fits one register; gcc passes more through memory, slowly. */
struct transfer {
	enum {
		TRANSFER_DONE,	  /* sent, or lost on the way */
		TRANSFER_BLOCKED, /* the link has no room, and has called nic_wait() */
		TRANSFER_FAILED,  /* dma_gather() failed */
	} status : 16;
	enum cause cause : 16; /* of the failure */
	uint32_t bytes;	       /* that left; whole packets unless all did */
};

/* Pages of an on-demand region that a transfer waits for. */
struct page_fault {
	uintptr_t address;
	size_t length;
	bool for_write;
	/* The rest is the engine's. */
	uint32_t lkey, qpn;
	uint8_t stall;
	struct trap *trap; /* if no page is absent, and the fault is an injected one */
};

enum probing {
	PROBING_ON_THE_WIRE,
	PROBING_NOWHERE,
	PROBING_EVERYWHERE,
};

struct nic_ops {
	uint64_t (*now)(struct nic *nic);
	uint32_t (*random)(struct nic *nic);
	/* A block of QP numbers that nobody else on the fabric has; not the first or the last. */
	int (*lease_qpn_block)(struct nic *nic, uint32_t *block, struct refusal *why);

	/* The QP has learnt its peer. The link may prepare, and change qp->link. Optional. */
	void (*connect)(struct nic *nic, struct qp *qp);
	/* The QP has stopped, and has sent what it owed. Optional. */
	void (*disconnect)(struct nic *nic, struct qp *qp);
	/* Sends as much of the burst as there is room for. */
	struct transfer (*transmit)(struct nic *nic, struct qp *qp, const struct burst *burst);
	/*
	 * Short cuts for the express path, which do what transmit() would or else nothing: for a
	 * packet, and for a plain ACK. Optional.
	 */
	bool (*pass_packet)(struct nic *nic, struct qp *qp, struct lone_packet packet);
	bool (*pass_ack)(struct nic *nic, struct qp *qp, uint32_t psn);
	/* Whether to try the direct path for the QP's next request. */
	bool (*prefers_direct)(struct nic *nic, struct qp *qp);
	/*
	 * The direct path: executes a burst of a WRITE or READ at the target, to or from its
	 * pieces, and returns its length; 0 declines. A piece of a null region has no address. A
	 * WRITE is acknowledged later, in the usual way.
	 */
	uint32_t (*execute)(struct nic *nic, struct qp *qp, const struct burst *burst);
	/* Returns once no direct copy uses the QP, or the key; the other is 0. Optional. */
	void (*revoke)(struct nic *nic, uint32_t qpn, uint32_t rkey);
	/* Whether the link knows that the QP's requests are only waiting, not lost. Optional. */
	bool (*is_in_transit)(struct nic *nic, struct qp *qp);
	/* The aperture of the QP's peer, if the link can see it, or NULL. Optional. */
	struct aperture *(*peer_aperture)(struct nic *nic, const struct qp *qp);
	/* Whether the QP is to probe a silence before its timeout. Optional. */
	enum probing (*probing)(struct nic *nic, const struct qp *qp);
	/* The first multicast group was joined (true) or the last one left. Optional. */
	void (*want_multicast)(struct nic *nic, bool wanted);
	/* A group is to get its first QP, or has lost its last. Only a join can fail. Optional. */
	int (*change_group)(struct nic *nic, const union ibv_gid *group, bool is_member,
			    struct refusal *why);

	/*
	 * The only ways to the program's memory. They return CAUSE_NONE, CAUSE_MEMORY_UNMAPPED or
	 * CAUSE_MEMORY_FAILED. place() is a copy whose final aligned word lands last and whole.
	 */
	enum cause (*copy)(void *to, const void *from, size_t length);
	enum cause (*place)(void *to, const void *from, size_t length);
	enum cause (*atomic)(uint64_t *word, const struct packet_header *request,
			     uint64_t *original);
	/* Has the OS resolve the pages, and later calls nic_pages_resolved() in any case. */
	void (*resolve_pages)(struct nic *nic, const struct page_fault *fault);

	/*
	 * A packet has come for a QP of another engine: see branch.h. True if the QP is this one's
	 * now, and otherwise the packet has to come again. Optional, without branches.
	 */
	bool (*claim_stray)(struct nic *nic);

	void (*observe)(struct nic *nic, const struct event *event);
	/* See inject.h. Optional. */
	struct verdict (*inject)(struct nic *nic, const struct injection_site *site);
};

/*
 * A build that has only one environment can bind the operations of the data path by name, so that
 * they inline.
 */
#ifdef NIC_BOUND_OPS
#define nic_op(nic, name) bound_##name
#define nic_has_op(nic, name) true
#else
#define nic_op(nic, name) (nic)->config.ops.name
#define nic_has_op(nic, name) (nic_op(nic, name) != NULL)
#endif

struct transfer bound_transmit(struct nic *nic, struct qp *qp, const struct burst *burst);
bool bound_pass_packet(struct nic *nic, struct qp *qp, struct lone_packet packet);
bool bound_pass_ack(struct nic *nic, struct qp *qp, uint32_t psn);
bool bound_prefers_direct(struct nic *nic, struct qp *qp);
enum cause bound_copy(void *to, const void *from, size_t length);
enum cause bound_place(void *to, const void *from, size_t length);

/* Embedded by whoever creates a CQ, QP or SRQ, to hear of it. Neither may call the engine. */
struct nic_owner {
	void (*async_event)(struct nic_owner *owner, enum ibv_event_type type);
	void (*completion_event)(struct nic_owner *owner); /* CQs only */
};

struct nic_config {
	struct nic_ops ops;
	struct nic_limits limits;
	struct aperture *aperture; /* aperture_size() zeroed bytes */
	struct port *ports;
	unsigned port_count;
	uint32_t window;	   /* the PSNs that a QP may have in flight, up to NIC_MAX_WINDOW */
	uint64_t observed_events;  /* see EVENT_BIT(); may change at any time */
	bool distinct_keys;	   /* a region's lkey and rkey differ */
	bool page_faults_draw_rnr; /* at a reliable responder, which otherwise pauses */
	bool is_unguarded;	   /* see stale.h */
	bool never_times_out;	   /* a timeout costs no retry */
	uint64_t longest_silence;  /* before EVENT_UNANSWERED, whatever the QP's timeout; or 0 */
	uint64_t packet_lifetime;  /* on the wire, from a request to the last of its answers */
	struct arbitration arbitration;
};

#define NIC_MAX_WINDOW (1U << 22)
/* See partition.h. */
#define LANES 16

/* Embedded by the environment. */
struct nic {
	struct nic_config config;
	struct arbiter ready;	/* QPs with something to send */
	struct list casualties; /* QPs that have yet to fail: see storm.h */
	struct timer_heap timers;
	bool is_watched, takes_faults; /* see inject.h */
	bool must_schedule;	       /* no request leaves without a turn */

	struct qp **qps;      /* by slot */
	struct qp *recent_qp; /* the last that a packet was for, or NULL */
	uint32_t qpn_blocks[UINT8_MAX], qpn_block_count, next_qp_slot;
	struct key_entry *keys;
	uint32_t keys_touched, free_key_count, first_free_key, last_free_key, key_serial;
	struct address_map regions;
	struct intervals multicast_groups;
	uint32_t qp_count, cq_count, key_count, pd_count, srq_count, multicast_group_count;
	uint32_t next_pd_id, next_srq_number;
	uint32_t qps_created, cqs_created, srqs_created;
	struct list all_qps;		/* in order of creation */
	struct quarantine *quarantines; /* by slot */
	struct arbiter flushes;
	struct list alarms; /* by deadline */
	struct timer alarm_timer;

	struct recent_grh {
		struct path path;
		uint32_t length;
		uint8_t bytes[GRH_SIZE];
	} recent_grh;
	struct access_report failed_access; /* by the latest key check that failed */
};

void nic_init(struct nic *nic, const struct nic_config *config);
/* Every object has been destroyed. */
void nic_finish(struct nic *nic);

/* For the engine: the part that each branch has for itself, and room in it. */
void nic_init_scheduling(struct nic *nic);
bool nic_reserve(struct nic *nic, uint32_t qp_count);
void nic_finish_scheduling(struct nic *nic);

/*
 * A burst has arrived; its payload is in memory that cannot fault. @path is needed for UD alone.
 * Returns false, having done nothing, if the QP is stalled and can set no more aside, or is another
 * engine's.
 */
bool nic_receive(struct nic *nic, const struct packet_header *header, const void *payload,
		 const struct path *path);

/* Reads the field that names an object's engine, for a thread that may be outside that engine. */
static inline struct nic *nic_at(struct nic *const *home)
{
	return __atomic_load_n(home, __ATOMIC_ACQUIRE);
}

static inline bool nic_is_observed(const struct nic *nic, enum event_kind kind)
{
	return nic->config.observed_events & EVENT_BIT(kind);
}

static inline bool nic_has_work(const struct nic *nic)
{
	return !arbiter_is_idle(&nic->ready) || !list_is_empty(&nic->casualties);
}

/* Gives the QPs that have something to send their turns, for a bounded time. */
void nic_run(struct nic *nic);

static inline uint64_t nic_deadline(const struct nic *nic)
{
	return timer_heap_deadline(&nic->timers);
}

/* Fires the timers that are due. Deliver what has arrived first. */
void nic_expire(struct nic *nic, uint64_t now);

/* For transmit(): parks the QP on a list of the link's, until nic_wake() is called for it. */
void nic_wait(struct qp *qp, struct list *waiters);
void nic_wake(struct nic *nic, struct list *waiters);

void nic_set_policy(struct nic *nic, enum gate gate, enum policy policy);
/* Adds to the ports' counters what other processes have moved by the direct path. */
void nic_collect_counters(struct nic *nic);

void nic_pages_resolved(struct nic *nic, const struct page_fault *fault);

/* The program has unmapped this memory, or mapped something else over it. */
void nic_memory_unmapped(struct nic *nic, uintptr_t address, size_t length);
/* Whether that would matter. Any thread may ask at any time, even while another is in. */
bool nic_memory_is_registered(const struct nic *nic, uintptr_t address, size_t length);

/* For transmit(): copies part of a burst's payload. */
enum cause dma_gather(struct nic *nic, const struct burst *burst, uint32_t offset, void *to,
		      uint32_t length);
/* The same with a copy of the link's own. */
enum cause dma_gather_with(enum cause (*copy)(void *to, const void *from, size_t length),
			   const struct burst *burst, uint32_t offset, void *to, uint32_t length);
