#include "socket/queue.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * A cursor is a place in a lane, with running totals of the messages and the charge before it, in
 * one word. The ring of N bytes has the places from N up to 2N. Zero is the start of the first.
 */
#define PLACE_BITS 19
#define COUNT_BITS 19
#define COUNT_SHIFT PLACE_BITS
#define CHARGE_SHIFT (PLACE_BITS + COUNT_BITS)
#define LOW_BITS(n) ((UINT64_C(1) << (n)) - 1)

_Static_assert(2 * LARGEST_RING / CACHE_LINE == 1 << PLACE_BITS, "a cursor holds any place");

static uint32_t place_of(uint64_t cursor)
{
	return (cursor & LOW_BITS(PLACE_BITS)) * CACHE_LINE + SMALLEST_RING;
}

static uint64_t advance(uint64_t cursor, uint32_t place, uint64_t messages, uint64_t charge)
{
	uint64_t count = ((cursor >> COUNT_SHIFT) + messages) & LOW_BITS(COUNT_BITS);

	return ((cursor >> CHARGE_SHIFT) + charge) << CHARGE_SHIFT | count << COUNT_SHIFT |
	       (place - SMALLEST_RING) / CACHE_LINE;
}

/* Its size, which is also its first place. */
static uint32_t ring_of(uint32_t place)
{
	return UINT32_C(1) << (31 - __builtin_clz(place));
}

static struct record *record_at(struct queue *queue, unsigned lane, uint32_t place)
{
	size_t ring = ring_of(place);
	size_t offset = ring * (SEGMENT_LANES + queue->first_lane + lane) + place - ring;

	return (struct record *)((char *)queue - queue->offset + offset);
}

void robust_lock_init(pthread_mutex_t *lock)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(lock, &attributes);
	pthread_mutexattr_destroy(&attributes);
}

bool robust_lock_is_held(const pthread_mutex_t *lock)
{
	return __atomic_load_n(&lock->__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK;
}

void queue_init(struct queue *queue, const void *segment, unsigned index, bool reads_in_place)
{
	queue->offset = (const char *)queue - (const char *)segment;
	queue->first_lane = index * QUEUE_LANES;
	queue->reads_in_place = reads_in_place;
	for (unsigned lane = 0; lane < QUEUE_LANES; lane++)
		robust_lock_init(&queue->lanes[lane].lock);
}

/* A writer that died has left nothing to repair, since it had published all or nothing. */
static bool try_lane(struct queue *queue, unsigned lane)
{
	int error = pthread_mutex_trylock(&queue->lanes[lane].lock);

	if (unlikely(error == EOWNERDEAD))
		error = pthread_mutex_consistent(&queue->lanes[lane].lock);
	return !error;
}

static uint64_t floor_of(const struct queue *queue, unsigned lane)
{
	return atomic_load_explicit(queue->reads_in_place ? &queue->floors[lane] :
							    &queue->heads[lane],
				    memory_order_acquire);
}

/* The first ring from @least up that holds two such records. The floor's may still be in use. */
static uint32_t fresh_ring(uint32_t least, uint32_t floor, uint32_t size)
{
	uint32_t ring = MAX(least, round_up_to_power_of_two(2 * size + CACHE_LINE));

	if (ring == ring_of(floor))
		ring *= 2;
	return ring <= LARGEST_RING ? ring : 0;
}

/* Where @size bytes fit, with room for a jump behind them. 0 if nowhere. */
static uint32_t find_place(uint32_t tail, uint32_t floor, uint32_t size)
{
	uint32_t ring = ring_of(tail);
	/* Readers that are still in another ring will enter this one at its start. */
	uint32_t oldest = ring_of(floor) == ring ? floor : ring;

	if (tail + size < (oldest > tail ? oldest : 2 * ring))
		return tail;
	if (oldest <= tail && ring + size < oldest)
		return ring;
	return fresh_ring(2 * ring, floor, size);
}

int queue_reserve(struct queue *queue, enum writer writer, const struct record *model,
		  struct reservation *room)
{
	uint32_t size = sizeof(*model) + round_up(model->length + model->annex_length, CACHE_LINE);
	unsigned lane = writer == WRITER_NODE ? NODE_LANE : 0;

	while (!try_lane(queue, lane)) {
		if (++lane >= NODE_LANE)
			return EBUSY;
	}

	uint64_t tail = atomic_load_explicit(&queue->tails[lane], memory_order_relaxed);
	uint32_t floor = place_of(floor_of(queue, lane)), place = 0;

	room->lane = lane;
	if (unlikely(queue->lanes[lane].should_restart)) {
		queue->lanes[lane].should_restart = false;
		place = fresh_ring(SMALLEST_RING, floor, size);
	}
	place = place ?: find_place(place_of(tail), floor, size);
	if (unlikely(!place)) {
		queue_abandon(queue, room);
		return ENOBUFS;
	}
	if (place != place_of(tail))
		*record_at(queue, lane, place_of(tail)) =
			(struct record){ .after = advance(tail, place, 0, 0) };
	room->record = record_at(queue, lane, place);
	room->payload = room->record + 1;
	*room->record = *model;
	room->record->after = advance(tail, place + size, 1, model->charge);
	return 0;
}

uint64_t queue_publish(struct queue *queue, const struct reservation *room)
{
	uint64_t ticket = ++queue->last_ticket;

	room->record->ticket = ticket;
	queue->tails[room->lane] = room->record->after;
	queue_abandon(queue, room);
	return ticket;
}

void queue_abandon(struct queue *queue, const struct reservation *room)
{
	pthread_mutex_unlock(&queue->lanes[room->lane].lock);
}

bool queue_push(struct queue *queue, const struct record *model, const void *payload)
{
	struct reservation room;

	if (queue_reserve(queue, WRITER_NODE, model, &room))
		return false;
	memcpy(room.payload, payload, model->length);
	queue_publish(queue, &room);
	return true;
}

/* What another reader has taken can hold anything, but every cursor leads into the lane. */
static void read_record(struct queue *queue, uint64_t cursor, struct front *front)
{
	front->original = record_at(queue, front->lane, place_of(cursor));
	if (!front->original->ticket) {
		uint32_t place =
			MIN(place_of(front->original->after), 2 * LARGEST_RING - CACHE_LINE);

		front->original = record_at(queue, front->lane, place);
	}
	front->record = *front->original;
	front->payload = front->original + 1;
}

bool queue_still_has(struct queue *queue, const struct front *front)
{
	/* As in a sequence lock. A cursor comes round again, but a ticket never. */
	atomic_thread_fence(memory_order_acquire);
	return queue->heads[front->lane] == front->head &&
	       __atomic_load_n(&front->original->ticket, __ATOMIC_RELAXED) == front->record.ticket;
}

static bool peek_lane(struct queue *queue, unsigned lane, struct front *front)
{
	front->lane = lane;
	do {
		front->head = queue->heads[lane];
		if (front->head == queue->tails[lane])
			return false;
		read_record(queue, front->head, front);
	} while (unlikely(!queue_still_has(queue, front)));
	return true;
}

/*
 * A lane that was empty when we passed it may since have got a message that was sent before the one
 * that we found, so the search ends only with a full round that finds nothing older.
 */
bool queue_peek(struct queue *queue, struct front *front)
{
	bool is_found = false;

	for (unsigned lane = 0, left = QUEUE_LANES; left--; lane = (lane + 1) % QUEUE_LANES) {
		struct front other;

		if (peek_lane(queue, lane, &other) &&
		    (!is_found || other.record.ticket < front->record.ticket)) {
			*front = other;
			is_found = true;
			left = QUEUE_LANES - 1;
		}
	}
	return is_found;
}

bool queue_take(struct queue *queue, const struct front *front)
{
	uint64_t head = front->head;

	return queue_still_has(queue, front) &&
	       atomic_compare_exchange_strong(&queue->heads[front->lane], &head,
					      front->record.after);
}

void queue_walk(struct queue *queue, void (*visit)(void *context, const struct record *record),
		void *context)
{
	for (unsigned lane = 0; lane < QUEUE_LANES; lane++) {
		struct front front = { .lane = lane, .head = queue->heads[lane] };
		uint64_t tail = queue->tails[lane];

		for (uint64_t cursor = front.head; cursor != tail; cursor = front.record.after) {
			read_record(queue, cursor, &front);
			if (!queue_still_has(queue, &front))
				break;
			visit(context, &front.record);
		}
	}
}

struct queue_load queue_load(const struct queue *queue)
{
	struct queue_load load = { 0 };

	for (unsigned lane = 0; lane < QUEUE_LANES; lane++) {
		/* The head first, so that it is never ahead. */
		uint64_t head = queue->heads[lane];
		uint64_t tail = queue->tails[lane];

		load.charge += ((tail >> CHARGE_SHIFT) - (head >> CHARGE_SHIFT)) &
			       LOW_BITS(64 - CHARGE_SHIFT);
		load.messages +=
			((tail >> COUNT_SHIFT) - (head >> COUNT_SHIFT)) & LOW_BITS(COUNT_BITS);
	}
	return load;
}

void queue_trim(struct queue *queue)
{
	for (unsigned lane = 0; lane < QUEUE_LANES; lane++) {
		if (ring_of(place_of(queue->tails[lane])) == SMALLEST_RING ||
		    queue->lanes[lane].should_restart || !try_lane(queue, lane))
			continue;
		if (floor_of(queue, lane) == queue->tails[lane]) {
			/* A ring that is smaller than a page shares it with other lanes. */
			for (uint32_t ring = getpagesize(); ring <= LARGEST_RING; ring *= 2)
				madvise(record_at(queue, lane, ring), ring, MADV_REMOVE);
			queue->lanes[lane].should_restart = true;
		}
		pthread_mutex_unlock(&queue->lanes[lane].lock);
	}
}
