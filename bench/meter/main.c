/*
 * bench-CARRIER WORD...
 *
 *	client, server, both	which end this is; both are two threads
 *	meeting=FILE		see meeting.h
 *	sizes=N,N...		of the messages
 *	ms=N samples=N		how long a batch lasts, and how many count at each size
 *	server-cpu=N client-cpu=N server-ip=A client-ip=A port=N mtu=N
 *	PATTERN ACTION	from the tables below; the first of each is the default
 *	span=N			messages go round this much memory, instead of reusing one place
 *	unaligned		the buffers begin at odd addresses
 *
 * The client prints a line for each sample: the size, the distance and a `struct sample`.
 */
#include "batch.h"
#include "meeting.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE 4096
#define BYTES_IN_FLIGHT (16 << 20)
#define MAX_GROWTH 10

static const struct pattern patterns[] = {
	{ "stream" },
	{ "duplex", .server_sends = true },
	{ "ping-pong", .is_ping_pong = true, .server_sends = true },
	{ "one-loop", .is_looped = true },
	{ "two-loops", .is_looped = true, .server_sends = true },
};
static const struct pattern round_trips = { .is_ping_pong = true };

static const char *const actions[ACTIONS] = {
	[DO_SEND] = "send",
	[DO_SEND_IMM] = "send-imm",
	[DO_WRITE_IMM] = "write-imm",
	[DO_WRITE] = "write",
	[DO_READ] = "read",
	[DO_FETCH_ADD] = "fetch-add",
	[DO_COMPARE_SWAP] = "compare-swap",
};

static const struct pattern *choose_pattern(struct end *end)
{
	const struct pattern *pattern = &patterns[0];

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		if (has_word(patterns[i].name))
			pattern = &patterns[i];
	}
	for (int i = 0; i < ACTIONS; i++) {
		if (has_word(actions[i]))
			end->action = i;
	}
	end->is_looped = pattern->is_looped;
	end->is_ping_pong = pattern->is_ping_pong;
	return end->is_ping_pong && end->action >= DO_READ ? &round_trips : pattern;
}

static struct sockaddr_in address_of(bool is_client)
{
	const char *text = word_text(is_client ? "client-ip" : "server-ip", "127.0.0.1");
	struct sockaddr_in address = { AF_INET, htons(word_number("port", 7471) ^ is_client) };

	if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
		errx(EXIT_FAILURE, "'%s' is not an IPv4 address", text);
	return address;
}

/* Untouched pages are all the one zero page, and would inflate bandwidth. */
static struct buffer make_buffer(const struct end *end, bool is_used, size_t odd_offset)
{
	struct buffer buffer = { .span = word_number("span", 0) };
	size_t offset = has_word("unaligned") ? odd_offset : 0;

	buffer.length = is_used * MAX(end->largest, buffer.span) + MESSAGE_SLACK;
	buffer.bytes = aligned_alloc(PAGE, round_up(offset + buffer.length, PAGE));
	require(buffer.bytes, "aligned_alloc");
	buffer.bytes += offset;
	memset(buffer.bytes, 0x55, buffer.length);
	return buffer;
}

/* Returns the distance, if it stayed the same. */
static enum distance run_between_distances(struct batch *batch, struct end *end)
{
	bool is_pinned = has_word("client-cpu");
	enum distance before = is_pinned ? meeting_distance(end) : DISTANCE_NEAR;

	batch_run(batch, end);
	return !is_pinned || meeting_distance(end) == before ? before : DISTANCES;
}

static long agree_on_count(const struct end *end, long count)
{
	long other = count;

	meeting_swap(end, &other, sizeof(other));
	return end->is_client ? count : other;
}

static void print_sample(struct batch *batch, const struct end *end, enum distance distance)
{
	struct sample sample = batch_sample(batch, end);

	if (batch->delivered)
		printf("sample %zu %d %g %g %g\n", end->size, distance, sample.time, sample.tail,
		       sample.cpu);
}

/*
 * Batches grow until they fill the time, which also warms everything up. The quicker of the last
 * two sets the pace, so that a short one that was interrupted does not pass for a sample. Messages
 * so long that one overruns the time get fewer samples.
 */
static void measure_size(struct batch *batch, struct end *end, double seconds, long samples)
{
	long most = end->is_ping_pong ? MAX_PING_PONGS : LONG_MAX, count = 1;
	double allowance = 2 * seconds * (double)samples, last_pace = 0;
	bool is_grown = false;

	while ((batch->count = agree_on_count(end, count))) {
		enum distance distance = run_between_distances(batch, end);
		double pace = batch->seconds / (double)batch->count;

		if (!end->is_client)
			continue;
		if (is_grown && (batch->seconds >= seconds / 2 || count == most)) {
			print_sample(batch, end, distance);
			samples--;
			allowance -= batch->seconds;
		}

		long filling = MIN((long)(seconds / MIN(pace, last_pace ?: pace)) + 1, most);

		is_grown = filling <= MAX_GROWTH * count &&
			   (last_pace || end->size >= BYTES_IN_FLIGHT);
		count = samples && allowance > 0 ? MIN(filling, MAX_GROWTH * count) : 0;
		last_pace = pace;
	}
}

static void *run_end(void *argument)
{
	struct end *end = argument;
	struct batch *batch = allocate(sizeof(*batch));
	const char *sizes = word_text("sizes", "8");
	double seconds = (double)word_number("ms", 20) / 1e3;
	long samples = (long)word_number("samples", 3);
	size_t cpus[2] = { word_number("server-cpu", 0), word_number("client-cpu", 0) };

	if (has_word("client-cpu"))
		move_to_cpu((int)cpus[end->is_client]);
	batch->pattern = choose_pattern(end);
	end->mtu = word_number("mtu", 0);
	end->address = address_of(end->is_client);
	end->peer_address = address_of(!end->is_client);
	for (const char *rest = sizes; *rest;) {
		size_t size = take_size(&rest);

		end->largest = MAX(end->largest, size);
	}
	end->near = make_buffer(end, pattern_sends(batch->pattern, end->is_client), 1);
	end->far = make_buffer(end, pattern_is_target(batch->pattern, end->is_client), 3);
	carrier.open(end);
	words_refuse_unknown();
	meet(end);
	while (*sizes) {
		end->size = take_size(&sizes);
		end->window = MAX(2, MIN(MAX_WINDOW, BYTES_IN_FLIGHT / MAX(end->size, 1)));
		measure_size(batch, end, seconds, samples);
	}
	if (carrier.close)
		carrier.close(end);
	free(batch);
	return NULL;
}

int main(int argc, char **argv)
{
	_Alignas(PAGE) static struct end server, client = { .is_client = true };
	pthread_t thread;

	words_take(argv + 1);
	if (!has_word("meeting") || has_word("client") + has_word("server") + has_word("both") != 1)
		errx(EXIT_FAILURE,
		     "this is a part of `bench`, whose --verbose shows how it is run");
	meeting_open(word_text("meeting", NULL));
	if (has_word("both")) {
		errno = pthread_create(&thread, NULL, run_end, &server);
		require(!errno, "pthread_create");
		run_end(&client);
		pthread_join(thread, NULL);
	} else {
		run_end(has_word("client") ? &client : &server);
	}
	return EXIT_SUCCESS;
}
