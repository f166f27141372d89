/* The engine against Soft-RoCE's packets. tests/captures/README.md has the sequence. */
#include "captures/capture.h"
#include "rig.h"
#include "wire/codec.h"

#include <arpa/inet.h>

#define ATOMIC_OFFSET 32768
#define RECEIVE_OFFSET 65536
#define UD_STEPS 4
#define UC_STEPS 9

static const struct step {
	enum ibv_wr_opcode opcode;
	uint32_t length;
} steps[] = {
	{ IBV_WR_SEND, 13 },
	{ IBV_WR_SEND, 0 },
	{ IBV_WR_SEND_WITH_IMM, 14 },
	{ IBV_WR_SEND, 2501 },
	{ IBV_WR_SEND_WITH_IMM, 1027 },
	{ IBV_WR_RDMA_WRITE, 16 },
	{ IBV_WR_RDMA_WRITE, 2501 },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, 15 },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, 1027 },
	{ IBV_WR_RDMA_READ, 13 },
	{ IBV_WR_RDMA_READ, 2501 },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, 8 },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, 8 },
	{ IBV_WR_RDMA_WRITE, 16 },
};

static void take_step(const struct step *step)
{
	bool is_last = step == &steps[ARRAY_SIZE(steps) - 1], is_ud = a.qp->type == IBV_QPT_UD;
	struct ibv_send_wr *wr =
		request(&a, step->opcode, is_ud ? MIN(step->length, MTU) : step->length);
	struct ibv_sge inbox = piece(&b, RECEIVE_OFFSET, PAGE);

	wr->imm_data = htonl(0x01020304);
	if (step->length == 8) {
		wr->sg_list->addr += ATOMIC_OFFSET;
		wr->wr.atomic.remote_addr += ATOMIC_OFFSET;
		wr->wr.atomic.compare_add = 0x0102030405060708;
		wr->wr.atomic.swap = 0x1112131415161718;
	}
	if (is_last)
		wr->wr.rdma.rkey ^= 0x5500;
	post(&a, wr);
	if (step == steps && a.qp->type == IBV_QPT_RC)
		run(); /* into an RNR NAK */
	must(try_receive(&b, &inbox, 1));
	run_for(SECOND);
	expect_send(&a, wr->wr_id, is_last ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
}

/* Takes from the captured packet what the specification leaves to each device. */
static struct packet_header align_choices(struct packet_header ours,
					  const struct packet_header *theirs, uint64_t their_base)
{
	ours.dest_qpn = theirs->dest_qpn;
	if (ours.transport == TRANSPORT_UD)
		ours.source_qpn = theirs->source_qpn;
	else
		ours.rkey = theirs->rkey;
	ours.address += their_base - (uintptr_t)b.memory;
	if (ours.operation == OP_FETCH_ADD)
		ours.compare = theirs->compare;
	ours.flags = (ours.flags & ~PACKET_ACK_REQUEST) | (theirs->flags & PACKET_ACK_REQUEST);
	return ours;
}

static void compare_with(const struct capture *capture, const struct end *end)
{
	uint64_t their_base = 0;
	unsigned count = 0;

	for (size_t i = 0; i < capture->count; i++) {
		const struct captured *captured = &capture->packets[i];
		const struct logged *ours = &end->sent[count];
		uint8_t bytes[PACKET_MAX_HEADERS];
		struct packet_header header;
		struct packet theirs;
		size_t size;

		if (captured->is_from_client != (end == &a))
			continue;
		assert_true(count++ < end->sent_count);
		assert_int_equal(packet_decode(captured->packet, captured->size, &theirs),
				 PACKET_VALID);
		their_base = their_base ?: theirs.header.address;
		header = align_choices(ours->header, &theirs.header, their_base);
		size = packet_encode(&header, &theirs.marks, bytes);
		if (size != (size_t)(theirs.payload - captured->packet) ||
		    memcmp(bytes, captured->packet, size) != 0)
			print_error("packet %zu of the capture differs\n", i + 1);
		assert_memory_equal(bytes, captured->packet, size);
		assert_int_equal(header.length, theirs.header.length);
		assert_memory_equal(ours->payload, theirs.payload, header.length);
	}
	assert_int_equal(count, end->sent_count);
}

static void replay(const char *name, enum ibv_qp_type type, size_t step_count)
{
	struct capture capture = capture_read(name);

	memset(b.memory, 0, MEMORY_SIZE);
	b.attr.min_rnr_timer = 30;
	connect_pair(type);
	for (size_t i = 0; i < step_count; i++)
		take_step(&steps[i]);
	compare_with(&capture, &a);
	compare_with(&capture, &b);
	capture_free(&capture);
}

TEST(rc_packets_match_soft_roce)
{
	replay("rc-ipv4", IBV_QPT_RC, ARRAY_SIZE(steps));
}

TEST(uc_packets_match_soft_roce)
{
	replay("uc-ipv4", IBV_QPT_UC, UC_STEPS);
}

TEST(ud_packets_match_soft_roce)
{
	replay("ud-ipv4", IBV_QPT_UD, UD_STEPS);
}
