/*
 * The stale guard of src/nic/stale.c. A requester may be reset at any time, and start again from
 * any PSN. Its network loses, duplicates, reorders and delays answers.
 *
 * The property: no ACK completes work of another life than the one whose request drew it.
 *
 * GUARD is one of these.
 */
#define OFF 0
#define LOCAL 1	  /* incarnation numbers */
#define WIRE 2	  /* every PSN of an earlier life waits for a packet lifetime */
#define UNACKED 3 /* only those that were unacknowledged at RESET do, which is not enough */

#define PSNS 4
#define LIVES 3
#define REQUESTS 2 /* in a life */
#define LIFETIME 2 /* ticks, from a request to the last of its answers */
#define IN_FLIGHT 2

#define distance(from, to) ((PSNS + (to) - (from)) % PSNS)

/* An answer that is on its way, or that a request on its way will draw. */
typedef answer {
	byte ticks_left; /* 0 in a free slot */
	byte psn;
	byte life
};

answer network[IN_FLIGHT];
byte life, first_psn, acked, sent;
byte quarantine_first, quarantine_count, quarantine_ticks;

#define is_in_quarantine(psn) (distance(quarantine_first, psn) < quarantine_count)

inline vacate(slot)
{
	network[slot].ticks_left = 0;
	network[slot].psn = 0;
	network[slot].life = 0
}

/* For a new request, a retry, or a duplicate made by the network. What is overwritten is lost. */
inline launch(slot, its_psn, its_time, born)
{
	network[slot].psn = its_psn;
	network[slot].ticks_left = its_time;
	network[slot].life = born
}

inline isolate(from_psn, how_many)
{
	if
	:: how_many == 0
	:: how_many > 0 && quarantine_count == 0 ->
		quarantine_first = from_psn;
		quarantine_count = how_many;
		quarantine_ticks = LIFETIME
	:: else ->
		/* One stretch that covers both; the engine takes the shorter of the two. */
		if
		:: span = distance(quarantine_first, from_psn) + how_many;
		   span = (span > quarantine_count -> span : quarantine_count)
		:: span = distance(from_psn, quarantine_first) + quarantine_count;
		   span = (span > how_many -> span : how_many);
		   quarantine_first = from_psn
		fi;
		quarantine_count = (span < PSNS -> span : PSNS);
		quarantine_ticks = LIFETIME;
		span = 0
	fi
}

inline take_ack(slot)
{
	if
	:: distance(first_psn + acked, network[slot].psn + PSNS) < sent - acked &&
	   (GUARD != LOCAL || network[slot].life == life) ->
		assert(network[slot].life == life);
		acked = distance(first_psn, network[slot].psn) + 1
	:: else
	fi;
	vacate(slot)
}

inline age(slot)
{
	if
	:: network[slot].ticks_left > 1 -> network[slot].ticks_left--
	:: else -> vacate(slot)
	fi
}

active proctype connection()
{
	byte i, span;

	do
	:: atomic {
		select(i : 0 .. IN_FLIGHT - 1);
		if
		:: sent < REQUESTS && !is_in_quarantine(first_psn + sent) ->
			launch(i, (first_psn + sent) % PSNS, LIFETIME, life);
			sent++
		:: acked < sent ->
			launch(i, (first_psn + acked) % PSNS, LIFETIME, life)
		:: network[i].ticks_left ->
			launch((i + 1) % IN_FLIGHT, network[i].psn, network[i].ticks_left,
			       network[i].life)
		:: network[i].ticks_left -> take_ack(i)
		:: vacate(i)
		fi;
		i = 0
	}
	:: GUARD != LOCAL -> atomic {
		/* The local link promises no lifetime, so there no time passes. */
		for (i : 0 .. IN_FLIGHT - 1) {
			age(i)
		};
		i = 0;
		if
		:: quarantine_ticks > 1 -> quarantine_ticks--
		:: else -> quarantine_ticks = 0; quarantine_first = 0; quarantine_count = 0
		fi
	}
	:: life < LIVES - 1 -> atomic {
		if
		:: GUARD == WIRE -> isolate(first_psn, sent)
		:: GUARD == UNACKED -> isolate((first_psn + acked) % PSNS, (sent - acked))
		:: else
		fi;
		life++;
		acked = 0;
		sent = 0;
		select(first_psn : 0 .. PSNS - 1)
	}
	od
}
