#include "meeting.h"

#include <netinet/ip.h>
#include <unistd.h>

struct stranger far;
struct side *side;

struct setup setup_on(const char *address)
{
	struct setup setup = default_setup;

	setup.gid_index = gid_index_of(address);
	setup.timeout = 20; /* 4 s, so that what comes again is a probe */
	return setup;
}

void meet(struct side *near, const char *far_address, const char *near_address)
{
	side = near;
	far = stranger_open(far_address, near_address);
	side_connect_to(side, &(struct endpoint){ .gid = far.flow.source,
						  .qpn = FAR_QPN,
						  .receiving_qpn = FAR_QPN,
						  .psn = PSN(0),
						  .rkey = FAR_RKEY,
						  .address = FAR_ADDRESS });
}

void meet_with(struct setup setup)
{
	meet(side_open(&setup), FAR_IPV4, NEAR_IPV4);
}

int meet_by_ipv4(void **state)
{
	meet_with(setup_on(NEAR_IPV4));
	return 0;
}

int meet_by_ipv6(void **state)
{
	struct setup setup = setup_on(NEAR_IPV6);

	meet(side_open(&setup), FAR_IPV6, NEAR_IPV6);
	return 0;
}

int part(void **state)
{
	if (side)
		side_close(side);
	side = NULL;
	stranger_close(&far);
	return 0;
}

struct packet_header write_of(uint32_t psn, uint32_t length)
{
	return (struct packet_header){ OP_WRITE,
				       PACKET_ONLY | PACKET_ACK_REQUEST,
				       .dest_qpn = side->self.qpn,
				       .psn = psn,
				       .length = length,
				       .rkey = side->self.rkey,
				       .address = side->self.address,
				       .total_length = length };
}

void acknowledge(uint32_t psn)
{
	say(&far,
	    (struct packet_header){ OP_ACK, PACKET_ONLY, .syndrome = SYNDROME_ACK,
				    .dest_qpn = side->self.qpn, .psn = psn },
	    0);
}

const struct heard *hear_psn(uint32_t psn)
{
	const struct heard *heard;

	do
		heard = hear(&far);
	while (psn_diff(heard->packet.header.psn, psn) < 0);
	assert_int_equal(heard->packet.header.psn, psn);
	assert_int_equal(heard->packet.header.dest_qpn, FAR_QPN);
	return heard;
}

void expect_answer(uint32_t psn, uint8_t syndrome)
{
	const struct packet_header *header = &hear(&far)->packet.header;

	assert_int_equal(header->operation, OP_ACK);
	assert_int_equal(header->syndrome, syndrome);
	assert_int_equal(header->psn, psn);
}

void expect_bytes(size_t offset, size_t length, uint8_t value)
{
	const uint8_t *bytes = side_get(side, offset, length);

	for (size_t i = 0; i < length; i++)
		assert_int_equal(bytes[i], value);
}

void expect_true_icrcs(int first, int packets)
{
	int raw = far_socket(AF_INET, SOCK_RAW, IPPROTO_UDP);
	uint8_t datagram[2 * MTU];

	side_post(side, IBV_WR_SEND, first, SPAN(0, packets * MTU));
	for (int next = first; next < first + packets;) {
		const uint8_t *packet = datagram + sizeof(struct iphdr) + 8;
		struct packet decoded;

		assert_true(is_readable(raw, FIXTURE_PATIENCE_SECONDS * 1000));

		size_t size = datagram + recv(raw, datagram, sizeof(datagram), 0) - packet;

		assert_true(icrc_is_right(datagram, packet, size));
		assert_int_equal(packet_decode(packet, size - ICRC_SIZE, &decoded), PACKET_VALID);
		next += decoded.header.psn == PSN(next);
	}
	acknowledge(PSN(first + packets - 1));
	side_expect(side, first, IBV_WC_SUCCESS);
	close(raw);
}
