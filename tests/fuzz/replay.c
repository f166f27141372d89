/*
 * Two ends of link replay, and a network that the input runs. Until it forges a frame, whatever
 * is handed up must be intact, and within a session once and in order.
 */
#include "wire/replay.h"
#include "fuzz.h"

#define MOST_IN_FLIGHT 2048
#define LARGEST_FRAME (PACKET_MAX_SIZE + REPLAY_TAG_SIZE)
#define LONGEST_RUN 200
#define MOST_PACKETS 3000

struct numbered {
	uint8_t bth[BTH_SIZE];
	uint32_t session, number, size;
};

static struct end {
	struct replay replay;
	uint32_t sent, sessions, last_session, last_number;
	unsigned flying_count;
	struct flying {
		uint8_t *bytes;
		size_t size;
	} flying[MOST_IN_FLIGHT]; /* from this end */
} ends[2];

static bool has_forged;
static unsigned packets_left;

static void launch(struct replay *replay, const uint8_t *frame, size_t size)
{
	struct end *end = container_of(replay, struct end, replay);

	check(size >= BTH_SIZE + REPLAY_TAG_SIZE && size <= LARGEST_FRAME);
	check(frame[REPLAY_FLAGS_BYTE] & REPLAY_FRAME);
	check(replay_sender_block(frame, size) == replay->block);
	if (end->flying_count < MOST_IN_FLIGHT && packets_left) {
		end->flying[end->flying_count++] = (struct flying){ exact_copy(frame, size), size };
		packets_left--;
	}
}

static void deliver(struct replay *replay, const uint8_t *packet, size_t size)
{
	struct end *end = container_of(replay, struct end, replay);
	struct numbered numbered;

	check(size >= BTH_SIZE);
	if (has_forged) {
		free(exact_copy(packet, size));
		return;
	}
	memcpy(&numbered, packet, sizeof(numbered));
	check(numbered.size == size && packet[size - 1] == (uint8_t)numbered.number);
	check(numbered.session != end->last_session || numbered.number == end->last_number + 1);
	end->last_session = numbered.session;
	end->last_number = numbered.number;
}

static void send_packets(struct end *end, struct input *input)
{
	static uint8_t frame[LARGEST_FRAME];
	uint32_t size = take_one_of(input, 28, 64, 1000, PACKET_MAX_SIZE - 4, PACKET_MAX_SIZE);

	for (unsigned count = take_one_of(input, 1, 2, 5, 40, LONGEST_RUN);
	     count && packets_left && replay_has_room(&end->replay, 1); count--) {
		struct numbered numbered = { { 4 }, end->replay.session, ++end->sent, size };

		memcpy(frame, &numbered, sizeof(numbered));
		frame[size - 1] = numbered.number;
		replay_send(&end->replay, frame, size);
		launch(&end->replay, frame, size + REPLAY_TAG_SIZE);
	}
	replay_start_timer(&end->replay, 0, MICROSECOND);
}

static void carry(struct end *from, struct end *to, struct input *input)
{
	unsigned first = take_below(input, from->flying_count + 1);
	unsigned count = take_one_of(input, 1, 2, 5, 40, MOST_IN_FLIGHT);
	enum {
		ARRIVE,
		DUPLICATE,
		LOSE
	} fate = take_one_of(input, ARRIVE, ARRIVE, DUPLICATE, LOSE);
	struct flying *run = &from->flying[first];

	count = MIN(count, fate == DUPLICATE ? 5 : MOST_IN_FLIGHT);
	count = MIN(count, from->flying_count - first);
	for (unsigned i = 0; i < count; i++) {
		if (fate != LOSE)
			replay_receive(&to->replay, run[i].bytes, run[i].size);
		if (fate != DUPLICATE)
			free(run[i].bytes);
	}
	if (fate == DUPLICATE)
		return;
	from->flying_count -= count;
	memmove(run, run + count, (from->flying_count - first) * sizeof(*run));
}

static void report(struct end *end)
{
	uint8_t status[REPLAY_STATUS_SIZE];

	if (!replay_owes_status(&end->replay))
		return;
	replay_write_status(&end->replay, 1, status);
	launch(&end->replay, status, sizeof(status));
}

/* Starts from a status, which has a tag that the other end would believe. */
static void forge(struct end *from, struct end *to, struct input *input)
{
	static uint8_t frame[2 * LARGEST_FRAME];
	uint8_t status[REPLAY_STATUS_SIZE], *tag;
	size_t size = take_near(input, REPLAY_STATUS_SIZE) % sizeof(frame);
	uint16_t numbers[] = { htobe16(take_near(input, to->replay.expected)),
			       htobe16(take_near(input, to->replay.oldest)) };

	size = MAX(size, BTH_SIZE + REPLAY_TAG_SIZE);
	tag = frame + size - REPLAY_TAG_SIZE;
	replay_write_status(&from->replay, 1, status);
	memcpy(frame, status, sizeof(status));
	frame[0] ^= take_below(input, 2);
	take_bytes(input, frame + BTH_SIZE, take_one_of(input, 0, 1, 8, REPLAY_FRAMES / 8));
	memcpy(tag, status + sizeof(status) - REPLAY_TAG_SIZE, REPLAY_TAG_SIZE);
	memcpy(tag + REPLAY_TAG_SIZE - sizeof(numbers), numbers, sizeof(numbers));
	take_damage(input, tag, REPLAY_TAG_SIZE);

	uint8_t *copy = exact_copy(frame, size);

	has_forged = true;
	replay_receive(&to->replay, copy, size);
	free(copy);
}

/* No network keeps a frame for longer than the receiver remembers. */
static void let_time_pass(struct end *end, struct input *input)
{
	for (unsigned times = take_one_of(input, 1, 1, 10);
	     times && end->sessions < REPLAY_PAST_SESSIONS; times--)
		end->sessions += !replay_expire(&end->replay, 0, MICROSECOND);
}

static void take_step(struct input *input)
{
	unsigned choice = take_below(input, 32);
	struct end *end = &ends[choice % 2], *other = &ends[!(choice % 2)];

	if (choice < 8)
		send_packets(end, input);
	else if (choice < 20)
		carry(end, other, input);
	else if (choice < 26)
		report(end);
	else if (choice < 30)
		let_time_pass(end, input);
	else
		forge(end, other, input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct replay_ops ops = { launch, deliver };
	struct input input = { data, size };

	has_forged = false;
	packets_left = MOST_PACKETS;
	for (struct end *end = ends; end < ends + 2; end++) {
		memset(&end->replay, 0, offsetof(struct replay, bytes));
		end->sent = end->sessions = end->last_session = 0;
		replay_init(&end->replay, &ops, 1 + (end - ends), take_near(&input, 0));
	}
	while (input.left)
		take_step(&input);
	for (struct end *end = ends; end < ends + 2; end++) {
		replay_finish(&end->replay);
		while (end->flying_count)
			free(end->flying[--end->flying_count].bytes);
	}
	return 0;
}
