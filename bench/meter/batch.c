#include "batch.h"

#include "meeting.h"

#include <math.h>
#include <sched.h>

#define STREAM_SLICES 200

bool pattern_sends(const struct pattern *pattern, bool is_client)
{
	return is_client || pattern->server_sends;
}

bool pattern_is_target(const struct pattern *pattern, bool is_client)
{
	return pattern_sends(pattern, pattern->is_looped ? is_client : !is_client);
}

static void mark(struct batch *batch, long messages)
{
	double now = seconds_now();

	if (messages)
		batch->paces[batch->pace_count++] =
			(now - batch->marked_time) / (double)(messages - batch->marked_messages);
	batch->marked_time = now;
	batch->marked_messages = messages;
}

static unsigned take(struct end *end, bool may_block)
{
	unsigned count = carrier.poll(end, may_block);

	end->to_receive -= count;
	return count;
}

static void drain(struct end *end)
{
	while (end->in_flight)
		take(end, true);
}

static bool try_to_send(struct end *end, bool is_last)
{
	return end->in_flight < end->window && carrier.send(end, is_last);
}

/* A plain WRITE shows only in memory: its last byte counts the turns, and is never 0. */
static uint8_t stamp_of(long turn)
{
	return turn % UINT8_MAX + 1;
}

static void ping(struct end *end, long turn)
{
	if (end->action == DO_WRITE)
		end->near.bytes[end->size - 1] = stamp_of(turn);
	while (!try_to_send(end, true))
		take(end, false);
}

static void await_ping(struct end *end, long turn, long turns)
{
	const volatile uint8_t *stamp = &end->far.bytes[end->size - 1];

	if (end->action < DO_WRITE) {
		while (end->to_receive >= turns - turn)
			take(end, true);
		return;
	}
	drain(end);
	while (end->action == DO_WRITE && *stamp != stamp_of(turn)) {
		if (end->needs_polling)
			take(end, false);
	}
}

/* The clock is read while the message is under way. */
static void ping_pong(struct batch *batch, struct end *end)
{
	for (long turn = 0; turn < batch->count; turn++) {
		if (end->is_client) {
			ping(end, turn);
			mark(batch, turn);
		}
		await_ping(end, turn, batch->count);
		if (!end->is_client)
			ping(end, turn);
	}
	drain(end);
}

/* Completions come in clumps, so a slice is at least a window. */
static void stream(struct batch *batch, struct end *end, long count)
{
	long slice = MAX(count / STREAM_SLICES, end->window), to_send = count;
	bool may_miss_some = end->is_lossy && !count;

	mark(batch, 0);
	while (to_send || end->in_flight || end->to_receive > 0) {
		for (unsigned burst = end->window; burst && to_send; burst--, to_send--) {
			if (!try_to_send(end, to_send == 1))
				break;
		}

		bool may_block = !end->is_lossy && (!to_send || end->in_flight == end->window);

		if (!take(end, may_block) && may_miss_some && meeting_is_awaited(end))
			break;
		if (count - to_send - end->in_flight >= batch->marked_messages + slice)
			mark(batch, count - to_send - end->in_flight);
	}
}

/*
 * A target of one-sided operations sleeps, as a real one may. Other ends poll until both are done,
 * since a last acknowledgement may wait for that.
 */
static void play(struct batch *batch, struct end *end)
{
	const struct pattern *pattern = batch->pattern;
	bool server_is_idle =
		!pattern->server_sends && (pattern->is_looped || end->action >= DO_WRITE);
	bool server_sleeps = server_is_idle && !end->needs_polling;
	double start = seconds_now();

	if (!end->is_client && server_is_idle) {
		meeting_arrive(end);
		if (server_sleeps)
			meeting_sleep();
	} else {
		if (pattern->is_ping_pong)
			ping_pong(batch, end);
		else
			stream(batch, end, pattern_sends(pattern, end->is_client) * batch->count);
		meeting_arrive(end);
	}
	while (!meeting_is_complete(end)) {
		take(end, false);
		/* An RDS node on this core may still have the last messages to send. */
		if (!server_is_idle)
			sched_yield();
	}
	batch->seconds = seconds_now() - start;
	if (end->is_client && server_sleeps)
		meeting_wake();
}

void batch_run(struct batch *batch, struct end *end)
{
	bool receives = end->action < DO_WRITE && pattern_is_target(batch->pattern, end->is_client);
	struct {
		long missed;
		double cpu_seconds;
	} own, other;

	batch->pace_count = 0;
	if (end->is_ping_pong && end->action == DO_WRITE)
		end->far.bytes[end->size - 1] = 0;
	end->to_receive = receives * batch->count;
	take(end, false);
	meet(end);

	double cpu_before = cpu_seconds_now();

	play(batch, end);
	own.cpu_seconds = cpu_seconds_now() - cpu_before;
	own.missed = MAX(end->to_receive, 0);
	other = own;
	meeting_swap(end, &other, sizeof(other));
	batch->delivered =
		batch->count * (1 + batch->pattern->server_sends) - own.missed - other.missed;
	batch->cpu_seconds = own.cpu_seconds + (has_word("both") ? 0 : other.cpu_seconds);
}

struct sample batch_sample(struct batch *batch, const struct end *end)
{
	double delivered = (double)batch->delivered, per_sent = delivered / (double)batch->count;
	struct sample sample = { batch->seconds / delivered, NAN, batch->cpu_seconds / delivered };

	if (batch->pace_count < 2)
		return sample;
	sort_figures(batch->paces, batch->pace_count);
	sample.tail = percentile(batch->paces, batch->pace_count, 0.99) / per_sent;
	if (end->is_ping_pong)
		sample.time = percentile(batch->paces, batch->pace_count, 0.5) / per_sent;
	return sample;
}
