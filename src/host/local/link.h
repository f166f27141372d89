/* The local link: to the processes of this host, our own among them. All under the host's lock. */
#pragma once

#include "config/settings.h"
#include "host/host.h"
#include "host/local/owner.h"
#include "nic/qp.h"

#define HELD_ACKS 64
#define REMEMBERED_MISSES 64

struct listener {
	struct host_watch watch;
	struct local_link *link;
};

struct local_link {
	struct nic *nic;
	struct host *host;
	struct local_link *trunk; /* itself, but for a branch's: see host/branch.h */
	unsigned lanes;		  /* whose rails it drives */
	struct host_service *service;
	struct home *home;

	struct list heeded;    /* peers whose channels each poll looks at */
	struct list touched;   /* peers that local_flush() has to see to */
	struct list congested; /* peers whose channel has QPs waiting for room */
	struct list stranded;  /* QPs that wait for their branch to rejoin */
	struct list owing;     /* connections that we have yet to greet: see introduction.c */
	uint32_t idle_polls;
	bool took_one_sided; /* a request that the program will not hear of; the host clears it */
	bool took_bulk;	     /* a burst that is not its message's last; likewise */

	/* ACKs of direct WRITEs, on their way back. */
	uint64_t held_acks[HELD_ACKS];
	unsigned held_ack_count;

	/* See patience.c. */
	bool may_be_patient;
	struct peer *patient_with;
	uint64_t patient_until;
	unsigned patient_polls;

	uint64_t next_review, next_shrinking;
	uint32_t span_growth; /* of all its channels together */

	/* The rest is the trunk's, and changes only while that has no branches. */
	struct list peers, rails;
	bool has_lanes;
	void (*receive_parcel)(struct host *host, const void *bytes, size_t size); /* or NULL */
	int home_fd;
	size_t home_size;
	struct greeting greeting;
	struct list strangers; /* connections that have not said who they are */
	struct listener listeners[UINT8_MAX];
	unsigned listener_count;
	struct holder *owners; /* of blocks of QP numbers, as last listed */
	size_t owner_count;
	uint64_t next_greeting;
	unsigned fruitless_rounds;
	bool has_met_everyone;
	bool is_out_of_descriptors; /* a connection waits that could not be accepted */
	struct {
		uint32_t block;
		uint64_t until;
	} misses[REMEMBERED_MISSES];
	struct peer *routes[QPN_BLOCKS];
	uint8_t *lanes_of_blocks[QPN_BLOCKS]; /* as their owners have announced, or NULL */
	struct departures departures;
};

int local_open(struct local_link *link, struct host *host, struct nic *nic, struct refusal *why);
void local_close(struct local_link *link);

/* Some of our QPs have changed their lanes. The second tells the peers. */
void local_change_lanes(struct local_link *trunk);
void local_announce_lanes(struct local_link *trunk);
/* Before nic_branch(). The next comes after it, and the last before nic_rejoin(). */
void local_prepare_to_split(struct local_link *trunk);
void local_branch(struct local_link *link, struct host *host, struct nic *nic,
		  struct local_link *trunk, unsigned lane);
void local_rejoin(struct local_link *link);

/* These are the nic_ops of the same names. */
int local_lease_qpn_block(struct local_link *link, uint32_t *block, struct refusal *why);
void local_connect(struct local_link *link, const struct qp *qp);
struct transfer local_transmit(struct local_link *link, struct qp *qp, const struct burst *burst);
bool local_pass_packet(struct local_link *link, struct qp *qp, struct lone_packet packet);
bool local_pass_ack(struct local_link *link, struct qp *qp, uint32_t psn);
bool local_prefers_direct(struct local_link *link, struct qp *qp);
uint32_t local_execute(struct local_link *link, struct qp *qp, const struct burst *burst);
void local_revoke(struct local_link *link, uint32_t qpn, uint32_t rkey);
bool local_is_in_transit(struct local_link *link, struct qp *qp);
void local_want_multicast(struct local_link *link, bool wanted);

/* For the tap, one packet at a time: see struct injector_ops. @qp, the sender, may be gone. */
bool local_admit(struct local_link *link, struct qp *qp, const struct burst *packet);
bool local_send_packet(struct local_link *link, struct qp *qp, const struct burst *packet,
		       uint8_t marks);
bool local_peer_is_lossy(const struct local_link *link, const struct qp *qp);

/* Takes a batch from each channel, and wakes the QPs that have room again. True if any did. */
bool local_poll(struct local_link *link);
/* Now and then: stops polling the peers that have been silent. */
void local_review(struct local_link *link, uint64_t now);
/* Rings the doorbells that are due. Run the engine first. */
void local_flush(struct local_link *link);
/* Delivers the ACKs of direct WRITEs, unless they are to wait. */
void local_release_acks(struct local_link *link);
/* Notes what the peers have taken, for local_is_in_transit(), then takes all that has arrived. */
void local_settle(struct local_link *link);
/* Rings the doorbell of peers that claim to be polling and are leaving our slots unread. */
void local_nudge(struct local_link *link);
/* Has the QPs that wait for room try again, so that datagrams can give up. */
void local_retry_waiters(struct local_link *link);

static inline bool local_owes_greetings(const struct local_link *link)
{
	return !list_is_empty(&link->owing);
}

/* While it does, at next_greeting. */
void local_greet_again(struct local_link *link, uint64_t now);
/* Stops waiting for ACKs to ride on replies. */
void local_end_patience(struct local_link *link);

uint32_t local_member_of(struct local_link *link, uint32_t qpn);
int local_send_message(struct local_link *link, uint32_t member, const void *message, size_t length,
		       const struct path *path);
/* To the owner of @qpn, which has a route. 0, or EAGAIN if its channel is full. */
int local_send_parcel(struct local_link *link, uint32_t qpn, const void *bytes, size_t size);
/* Whether a living process owns the QP number. */
bool local_has_route(const struct local_link *link, uint32_t qpn);
/* Slow. Whether a process on another of our user's fabrics has the number. */
bool local_find_other_fabric(uint32_t qpn, char fabric[FABRIC_NAME_MAX + 1]);
