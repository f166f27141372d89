/*
 * Every byte of every operation: for each transport, both posting interfaces, and a peer in this
 * process or another. After each transfer both buffers are compared with a model, so a byte that
 * lands beside its place is found as surely as one that is missing.
 */
#include "verbs/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#define MARGIN 64
#define LARGEST ((3 << 20) + 5)
#define BUFFER_SIZE (4 << 20)
#define DATAGRAM_LIMIT 4096
#define SOCKET_LIMIT 65536
#define INLINE_LIMIT 256

static const uint32_t sizes[] = { 0,	1,     7,     8,      9,       63,     64,
				  65,	255,   1023,  1024,   1025,    4095,   4096,
				  4097, 16385, 65536, 262147, 1 << 20, LARGEST };

struct variant {
	char name[64];
	struct setup setup;
	bool in_two_processes;
};

/* Where a message lies in one side's buffer, and what that buffer should hold. */
struct layout {
	struct work work;
	size_t extent;
	uint8_t *model;
};

static unsigned seed = 1;

static uint32_t below(uint32_t limit)
{
	return (uint32_t)rand_r(&seed) % limit;
}

/* Cuts @length into @count spans, some empty, and lays them out last first at odd addresses. */
static struct layout lay_out(struct side *side, uint32_t length, unsigned count)
{
	struct layout layout = { .work.span_count = count, .extent = MARGIN };
	uint64_t pattern = below(UINT32_MAX);

	while (count--) {
		uint32_t part = count ? below(2 * length / (count + 1) + 1) : length;

		layout.extent += below(16);
		layout.work.spans[count] = (struct span){ layout.extent, part };
		layout.extent += part;
		length -= part;
	}
	layout.extent += MARGIN;
	layout.model = malloc(layout.extent);
	fill_pattern(layout.model, layout.extent, pattern);
	side_put(side, 0, layout.model, layout.extent);
	return layout;
}

/* Copies between a flat message and the first @length bytes of the model's spans. */
static void walk(struct layout *layout, uint8_t *message, size_t length, bool into_model)
{
	for (const struct span *span = layout->work.spans; length; span++) {
		uint8_t *place = layout->model + span->offset;
		size_t part = MIN(length, span->length);

		memcpy(into_model ? place : message, into_model ? message : place, part);
		message += part;
		length -= part;
	}
}

static void expect_model(struct side *side, struct layout *layout)
{
	const uint8_t *actual = side_get(side, 0, layout->extent);

	if (memcmp(actual, layout->model, layout->extent) != 0)
		for (size_t i = 0; i < layout->extent; i++)
			if (actual[i] != layout->model[i])
				fail_msg("byte %zu of %zu is wrong, with %u spans", i,
					 layout->extent, layout->work.span_count);
	free(layout->model);
}

/* The device chooses the @header bytes that open a datagram: test_sharing.c looks at those. */
static void expect_moved(struct side *from, struct layout *source, struct side *to,
			 struct layout *target, uint32_t header, uint32_t length)
{
	uint8_t *message = malloc(header + length + 1);
	struct layout actual = *target;

	actual.model = (uint8_t *)side_get(to, 0, target->extent);
	walk(&actual, message, header, false);
	walk(source, message + header, length, false);
	walk(target, message, header + length, true);
	free(message);
	expect_model(from, source);
	expect_model(to, target);
}

static struct ibv_wc expect_success(struct side *side, uint64_t wr_id, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = side_expect(side, wr_id, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, opcode);
	assert_int_equal(wc.qp_num,
			 opcode & IBV_WC_RECV ? side->self.receiving_qpn : side->self.qpn);
	return wc;
}

static void expect_receive(struct side *side, enum ibv_wc_opcode opcode, uint32_t length,
			   const struct work *sent)
{
	struct ibv_wc wc = expect_success(side, 2, opcode);
	bool has_immediate = sent->opcode != IBV_WR_SEND;

	assert_int_equal(wc.byte_len, length);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_WITH_IMM), has_immediate);
	if (has_immediate)
		assert_int_equal(wc.imm_data, sent->immediate);
}

static void post(struct side *side, struct layout *layout, enum ibv_wr_opcode opcode,
		 unsigned flags, size_t remote_offset)
{
	layout->work.opcode = opcode;
	layout->work.wr_id = 1;
	layout->work.flags = flags;
	layout->work.remote_offset = remote_offset;
	layout->work.immediate = below(UINT32_MAX);
	assert_int_equal(side_try_post(side, layout->work), 0);
}

static void check_send(struct pair p, enum ibv_wr_opcode opcode, uint32_t length, unsigned spans,
		       unsigned flags)
{
	uint32_t header = p.a->setup.type == IBV_QPT_UD ? GRH_BYTES : 0;
	struct layout source = lay_out(p.a, length, spans);
	struct layout target = lay_out(p.b, header + length + below(MARGIN), spans);

	target.work.wr_id = 2;
	assert_int_equal(side_try_receive(p.b, target.work), 0);
	post(p.a, &source, opcode, flags, 0);
	expect_receive(p.b, IBV_WC_RECV, header + length, &source.work);
	expect_success(p.a, 1, IBV_WC_SEND);
	expect_moved(p.a, &source, p.b, &target, header, length);
}

static void check_write(struct pair p, enum ibv_wr_opcode opcode, uint32_t length, unsigned spans,
			unsigned flags)
{
	struct layout source = lay_out(p.a, length, spans), target = lay_out(p.b, length, 1);
	bool has_immediate = opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	if (has_immediate)
		side_receive(p.b, .wr_id = 2);
	post(p.a, &source, opcode, flags, target.work.spans[0].offset);
	expect_success(p.a, 1, IBV_WC_RDMA_WRITE);
	if (has_immediate) {
		expect_receive(p.b, IBV_WC_RECV_RDMA_WITH_IMM, length, &source.work);
	} else if (p.a->setup.type == IBV_QPT_UC) {
		/* The completion says only that it left. A SEND behind it shows it landed. */
		side_receive(p.b, .wr_id = 3);
		side_post(p.a, IBV_WR_SEND, 4);
		expect_success(p.a, 4, IBV_WC_SEND);
		expect_success(p.b, 3, IBV_WC_RECV);
	}
	expect_moved(p.a, &source, p.b, &target, 0, length);
}

static void check_read(struct pair p, uint32_t length, unsigned spans)
{
	struct layout target = lay_out(p.a, length, spans), source = lay_out(p.b, length, 1);

	post(p.a, &target, IBV_WR_RDMA_READ, 0, source.work.spans[0].offset);
	assert_int_equal(expect_success(p.a, 1, IBV_WC_RDMA_READ).byte_len, length);
	expect_moved(p.b, &source, p.a, &target, 0, length);
}

static void check_atomic(struct pair p, enum ibv_wr_opcode opcode, uint64_t compare_add,
			 uint64_t before, uint64_t after)
{
	uint64_t words[] = { 1, before, 3 }, original[] = { 4, 5, 6 };

	side_put(p.a, 0, original, sizeof(original));
	side_put(p.b, 0, words, sizeof(words));
	side_post(p.a, opcode, 1, SPAN(8, 8), .remote_offset = 8, .compare_add = compare_add,
		  .swap = 0x1122334455667788);
	expect_success(p.a, 1,
		       opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	original[1] = before;
	words[1] = after;
	assert_memory_equal(side_get(p.a, 0, sizeof(original)), original, sizeof(original));
	assert_memory_equal(side_get(p.b, 0, sizeof(words)), words, sizeof(words));
}

static bool is_reliable(const struct side *side)
{
	return side->setup.type == IBV_QPT_RC || side->setup.type == IBV_QPT_XRC_SEND;
}

static void check_operations(struct pair p, uint32_t length, unsigned spans, unsigned flags)
{
	check_send(p, IBV_WR_SEND, length, spans, flags);
	if (length < LARGEST)
		check_send(p, IBV_WR_SEND_WITH_IMM, length, spans, flags);
	if (p.a->setup.type == IBV_QPT_UD)
		return;
	check_write(p, IBV_WR_RDMA_WRITE, length, spans, flags);
	if (length < LARGEST)
		check_write(p, IBV_WR_RDMA_WRITE_WITH_IMM, length, spans, flags);
	if (is_reliable(p.a) && !flags)
		check_read(p, length, spans);
}

/* Between hosts nothing holds a UC sender back, and what a socket has no room for is lost. */
static bool is_lossless(const struct side *side)
{
	return is_reliable(side) ||
	       (side->setup.type == IBV_QPT_UC && !getenv("FIXTURE_CHILD_HOST"));
}

/* A full queue of messages of mixed sizes, all in flight at once, and only the last signalled. */
static void check_stream(struct pair p)
{
	uint32_t header = p.a->setup.type == IBV_QPT_UD ? GRH_BYTES : 0;
	uint32_t count = p.a->setup.cap.max_send_wr, slot = BUFFER_SIZE / count, lengths[count];

	for (uint32_t i = 0; i < count; i++) {
		lengths[i] = below(is_lossless(p.a) ? slot : DATAGRAM_LIMIT) >> below(12);
		side_fill(p.a, i * slot, lengths[i], i);
		side_receive(p.b, .wr_id = i, SPAN(i * slot, slot));
	}
	for (uint32_t i = 0; i < count; i++)
		side_post(p.a, IBV_WR_SEND, i, .is_unsignalled = i < count - 1,
			  SPAN(i * slot, lengths[i]));
	for (uint32_t i = 0; i < count; i++) {
		assert_int_equal(expect_success(p.b, i, IBV_WC_RECV).byte_len, header + lengths[i]);
		side_expect_pattern(p.b, i * slot + header, lengths[i], i);
	}
	expect_success(p.a, count - 1, IBV_WC_SEND);
}

static void every_byte_arrives(void **state)
{
	const struct variant *variant = *state;
	struct pair p = pair_open(&variant->setup, variant->in_two_processes);
	uint32_t limit = variant->setup.type == IBV_QPT_UD ? DATAGRAM_LIMIT :
			 is_lossless(p.a)		   ? LARGEST :
							     SOCKET_LIMIT;
	struct ibv_wc spare;

	for (size_t i = 0; i < ARRAY_SIZE(sizes) && sizes[i] <= limit; i++) {
		check_operations(p, sizes[i], 1, 0);
		check_operations(p, sizes[i], i % 2 ? FIXTURE_MAX_SPANS : 2 + below(5), 0);
		if (sizes[i] <= INLINE_LIMIT)
			check_operations(p, sizes[i], 1 + i % 3, IBV_SEND_INLINE);
	}
	if (is_reliable(p.a)) {
		check_atomic(p, IBV_WR_ATOMIC_FETCH_AND_ADD, 3, UINT64_MAX - 1, 1);
		check_atomic(p, IBV_WR_ATOMIC_CMP_AND_SWP, 1ULL << 40, 1ULL << 40,
			     0x1122334455667788);
		check_atomic(p, IBV_WR_ATOMIC_CMP_AND_SWP, 7, 1ULL << 40 | 7, 1ULL << 40 | 7);
	}
	check_stream(p);
	check_stream((struct pair){ p.b, p.a });
	assert_false(side_poll(p.a, &spare));
	assert_false(side_poll(p.b, &spare));
	pair_close(p);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		enum ibv_qp_type type;
		bool has_srq;
		unsigned access;
	} kinds[] = {
		{ "RC", IBV_QPT_RC },
		{ "UC", IBV_QPT_UC },
		{ "UD", IBV_QPT_UD },
		{ "XRC", IBV_QPT_XRC_SEND },
		{ "RC, SRQ, on demand", IBV_QPT_RC, true, IBV_ACCESS_ON_DEMAND },
		{ "UC, SRQ, on demand", IBV_QPT_UC, true, IBV_ACCESS_ON_DEMAND },
		{ "UD, SRQ, on demand", IBV_QPT_UD, true, IBV_ACCESS_ON_DEMAND },
	};
	static struct variant variants[4 * ARRAY_SIZE(kinds)];
	struct CMUnitTest tests[ARRAY_SIZE(variants)];

	for (size_t i = 0; i < ARRAY_SIZE(variants); i++) {
		struct variant *variant = &variants[i];
		struct setup *setup = &variant->setup;

		*setup = default_setup;
		setup->type = kinds[i / 4].type;
		setup->has_srq = kinds[i / 4].has_srq;
		setup->mr_access |= kinds[i / 4].access;
		setup->is_extended = i & 1;
		setup->mtu = setup->is_extended ? IBV_MTU_4096 : IBV_MTU_1024;
		setup->buffer_size = BUFFER_SIZE;
		setup->cap.max_send_sge = setup->cap.max_recv_sge = FIXTURE_MAX_SPANS;
		setup->cap.max_inline_data = INLINE_LIMIT;
		variant->in_two_processes = i & 2;
		snprintf(variant->name, sizeof(variant->name), "%s, %s, %s", kinds[i / 4].name,
			 setup->is_extended ? "ibv_wr_*" : "ibv_post_send",
			 variant->in_two_processes ? "two processes" : "one process");
		tests[i] = (struct CMUnitTest){ variant->name, every_byte_arrives,
						.initial_state = variant };
	}
	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
