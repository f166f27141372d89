/*
 * The aperture: the key table and the responders' sequence state, in one block of memory that the
 * environment provides. Shared with another process, it lets an initiator there run our responder
 * for a plain WRITE or READ: the direct path.
 *
 *	initiator                              owner, taking a right away
 *	aperture_admit()                       closes the key or the gate
 *	announces its copy; full fence         full fence
 *	aperture_still_admits()                looks for announced copies: nic_ops.revoke
 *	copies; aperture_commit()
 *
 * Either the initiator sees the closed gate or the owner sees the copy. Nobody holds a lock.
 */
#pragma once

#include "nic/cause.h"
#include "nic/limits.h"
#include "wire/packet.h"

#include <stdatomic.h>

/* QP numbers are leased from the environment in blocks. */
#define QPN_BLOCK_SHIFT 12
#define QPN_BLOCK_SIZE (1U << QPN_BLOCK_SHIFT)
#define QPN_BLOCKS (1U << (24 - QPN_BLOCK_SHIFT))

enum key_kind {
	KEY_FREE,
	KEY_UNBOUND_WINDOW,
	KEY_ORDINARY, /* a region that needs nothing but the checks of key_check() */
	KEY_SPECIAL,  /* a window, or a region that is paged, null or partly unmapped */
};

struct key_entry {
	/* Not 0 while the direct path may use the entry, and never the same for two uses of it. */
	_Atomic uint32_t direct_serial;
	uint32_t lkey, rkey;
	uint32_t pd;
	uint32_t access;
	uint8_t kind; /* enum key_kind */
	uint64_t iova, length;
	uintptr_t memory;      /* where iova is in the owner's address space */
	struct region *region; /* for the owner alone, as is the next */
	struct window *window;
};

/* For a peer to say why it is not answered. The low bits are the enum transport. */
enum view_trait {
	TRAIT_TRANSPORT = 3,
	TRAIT_EXISTS = 1 << 2,
	TRAIT_HAS_FAILED = 1 << 3,   /* it did not enter ERR at its program's wish */
	TRAIT_ANSWERS_AFAR = 1 << 4, /* its path leaves this host */
};

struct responder_view {
	_Atomic uint64_t sequence; /* epoch:16, MSN:24, expected PSN:24 */
	_Atomic uint32_t gate;	   /* the remote access flags that the direct path may use */
	_Atomic uint32_t peer_qpn, pd;
	_Atomic uint8_t mtu_shift;
	_Atomic bool is_busy;	/* it has taken requests that it has yet to answer */
	_Atomic uint8_t port;	/* its index */
	_Atomic uint8_t state;	/* enum ibv_qp_state, for a peer to say why it is not answered */
	_Atomic uint8_t traits; /* enum view_trait */
	_Atomic uint8_t max_dest_rd_atomic;
	_Atomic uint16_t incarnation; /* of the QP's requester; it outlives the QP */
	_Atomic uint32_t restarts;    /* of the sequence, as by RESET */
};

/* What initiators have moved, and the owner has not yet counted. */
struct direct_traffic {
	_Alignas(CACHE_LINE) struct tally {
		_Atomic uint64_t packets, bytes;
	} written;
	struct tally read;
};

struct aperture {
	uint32_t qp_slots, key_slots;
	uint32_t key_cipher[3], key_decipher[2];
	uint8_t block_places[QPN_BLOCKS]; /* 1 + the place of a leased block in the QP table */
	struct direct_traffic traffic[NIC_MAX_PORTS];
	/* qp_slots views, then key_slots entries. */
	_Alignas(CACHE_LINE) struct responder_view views[];
};

#define NO_SLOT UINT32_MAX
#define SEQUENCE_EPOCH (UINT64_C(1) << 48)

size_t aperture_size(const struct nic_limits *limits);
void aperture_init(struct aperture *aperture, const struct nic_limits *limits);

static inline uint32_t aperture_qp_slot(const struct aperture *aperture, uint32_t qpn)
{
	uint32_t place = aperture->block_places[(qpn & QPN_MASK) >> QPN_BLOCK_SHIFT];

	return place ? (place - 1) * QPN_BLOCK_SIZE + qpn % QPN_BLOCK_SIZE : NO_SLOT;
}

static inline struct key_entry *aperture_keys(struct aperture *aperture)
{
	return (struct key_entry *)&aperture->views[aperture->qp_slots];
}

static inline uint32_t sequence_psn(uint64_t sequence)
{
	return sequence & PSN_MASK;
}

static inline uint32_t sequence_msn(uint64_t sequence)
{
	return (sequence >> 24) & PSN_MASK;
}

static inline uint64_t sequence_advance(uint64_t sequence, uint32_t packets, uint32_t messages)
{
	return (sequence & -SEQUENCE_EPOCH) |
	       (uint64_t)psn_add(sequence_msn(sequence), messages) << 24 |
	       psn_add(sequence_psn(sequence), packets);
}

/* NULL if the number is of no block that the owner has. */
struct responder_view *aperture_view(struct aperture *aperture, uint32_t qpn);

/* Leave for one direct copy. */
struct admission {
	struct responder_view *view;
	const struct key_entry *key;
	struct tally *tally;
	uint64_t sequence;
	uint32_t restarts, key_serial;
	uintptr_t memory;
};

/* Whether the request is the next that its QP expects, and sure to succeed. */
bool aperture_admit(struct aperture *aperture, uint32_t source_qpn,
		    const struct packet_header *request, struct admission *admission);
bool aperture_still_admits(const struct admission *admission);
/* Records the copy as executed, which it is even if the owner has closed the gate since. */
void aperture_commit(const struct admission *admission, uint32_t packets, uint32_t bytes);
/* Whether the QP is still working on requests that it took. */
bool aperture_is_busy(struct aperture *aperture, uint32_t qpn);
/* Whether the QP has been reset or destroyed since it had this incarnation. */
bool aperture_has_moved_on(struct aperture *aperture, uint32_t qpn, uint16_t incarnation);
