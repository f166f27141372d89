/* The packet codec and the ICRC: against captured packets, known layouts and seeded properties. */
#include "captures/capture.h"
#include "sim/random.h"
#include "wire/codec.h"
#include "wire/icrc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char *const capture_names[] = {
	"rc-ipv4", "rc-ipv6",  "uc-ipv4",   "uc-ipv6", "ud-ipv4",
	"ud-ipv6", "cm-rping", "cm-reject", "cm-sidr", "rds-roce",
};

static const struct packet_marks plain = { .pkey = 0xffff };

static void for_each_captured(void (*check)(struct captured *captured))
{
	for (size_t i = 0; i < ARRAY_SIZE(capture_names); i++) {
		struct capture capture = capture_read(capture_names[i]);

		assert_true(capture.count >= 4);
		for (size_t j = 0; j < capture.count; j++)
			check(&capture.packets[j]);
		capture_free(&capture);
	}
}

/* As a link would send it: the headers, the payload, the padding and the ICRC each on their own. */
static void check_round_trip(struct captured *captured)
{
	uint8_t headers[PACKET_MAX_HEADERS], trailer[3 + ICRC_SIZE] = { 0 };
	size_t size, length, padding;
	struct packet packet;
	uint32_t crc;

	assert_int_equal(packet_decode(captured->packet, captured->size, &packet), PACKET_VALID);
	size = packet_encode(&packet.header, &packet.marks, headers);
	length = packet.header.length;
	padding = packet_padding(length);
	assert_int_equal(size + length + padding, captured->size);
	assert_memory_equal(headers, captured->packet, size);
	assert_ptr_equal(packet.payload, captured->packet + size);

	crc = icrc_add(icrc_begin(captured->envelope, headers, size), packet.payload, length);
	icrc_store(icrc_add(crc, trailer, padding), trailer + padding);
	assert_memory_equal(trailer, packet.payload + length, padding + ICRC_SIZE);
}

static void captured_packets_encode_to_the_same_bytes(void **state)
{
	for_each_captured(check_round_trip);
}

static bool routers_may_change(size_t byte, unsigned bit, size_t ip_size)
{
	if (byte >= ip_size)
		return byte == ip_size + 6 || byte == ip_size + 7 || byte == ip_size + 8 + 4;
	if (ip_size == 20)
		return byte == 1 || byte == 8 || byte == 10 || byte == 11;
	return (byte == 0 && bit < 4) || (byte >= 1 && byte <= 3) || byte == 7;
}

static void check_icrc_coverage(struct captured *captured)
{
	size_t envelope_size = captured->packet - captured->envelope, ip_size = envelope_size - 8;
	size_t size = captured->size + ICRC_SIZE;

	assert_true(icrc_is_right(captured->envelope, captured->packet, size));
	assert_false(icrc_is_right(captured->envelope, captured->packet, BTH_SIZE + 3));
	/* Byte 0 says where the UDP header is. */
	for (size_t byte = 1; byte < envelope_size + size; byte++) {
		unsigned bit = byte % 8;

		captured->envelope[byte] ^= 1 << bit;
		assert_int_equal(icrc_is_right(captured->envelope, captured->packet, size),
				 routers_may_change(byte, bit, ip_size));
		captured->envelope[byte] ^= 1 << bit;
	}
}

static void icrc_covers_all_but_what_routers_change(void **state)
{
	for_each_captured(check_icrc_coverage);
}

#define BYTES(text) text, sizeof(text) - 1
#define BTH(opcode) opcode "\x00\xff\xff\x00\x00\x00\x00\x00\x00\x00\x00"
#define RETH_FIELDS .address = 0x0102030405060708, .rkey = 0x090a0b0c, .total_length = 8
#define RETH "\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x00\x00\x00\x08"

/* Those that the captures lack. */
static const struct layout {
	struct packet_header header;
	const char *bytes;
	size_t size;
} layouts[] = {
	{ { OP_SEND, PACKET_ONLY | PACKET_INVALIDATE, .invalidate_key = 0x0a0b0c0d },
	  BYTES(BTH("\x17") "\x0a\x0b\x0c\x0d") },
	{ { OP_SEND, PACKET_LAST | PACKET_INVALIDATE, TRANSPORT_XRC, .invalidate_key = 5,
	    .srq_number = 0x010203 },
	  BYTES(BTH("\xb6") "\x00\x01\x02\x03\x00\x00\x00\x05") },
	{ { OP_READ, PACKET_ONLY, TRANSPORT_XRC, .srq_number = 7, RETH_FIELDS },
	  BYTES(BTH("\xac") "\x00\x00\x00\x07" RETH) },
	{ { OP_ACK, PACKET_ONLY, TRANSPORT_XRC, SYNDROME_NAK_ACCESS, .msn = 0x010203 },
	  BYTES(BTH("\xb1") "\x62\x01\x02\x03") },
	{ { OP_FLUSH, PACKET_ONLY, .flush_type = 0x12, RETH_FIELDS },
	  BYTES(BTH("\x1c") "\x00\x00\x00\x12" RETH) },
	{ { OP_ATOMIC_WRITE, PACKET_ONLY, RETH_FIELDS }, BYTES(BTH("\x1d") RETH) },
	{ { OP_SEND, PACKET_ONLY | PACKET_SOLICITED | PACKET_ACK_REQUEST, .dest_qpn = 0x010203,
	    .psn = 0x040506 },
	  BYTES("\x04\x80\xff\xff\x00\x01\x02\x03\x80\x04\x05\x06") },
};

static void headers_have_their_layouts(void **state)
{
	for (const struct layout *known = layouts; known < layouts + ARRAY_SIZE(layouts); known++) {
		uint8_t bytes[PACKET_MAX_HEADERS];
		struct packet packet;

		assert_int_equal(packet_encode(&known->header, &plain, bytes), known->size);
		assert_memory_equal(bytes, known->bytes, known->size);
		assert_int_equal(packet_decode(known->bytes, known->size, &packet), PACKET_VALID);
		assert_memory_equal(&packet.header, &known->header, sizeof(packet.header));
	}
}

static void congestion_notifications_are_recognised(void **state)
{
	uint8_t bytes[CNP_SIZE + 4];
	const uint8_t expected[CNP_SIZE] = { 0x81, 0, 0x80, 0x01, 0x40, 0x01, 0x02, 0x03 };
	struct packet packet;

	packet_encode_cnp(0x010203, 0x8001, bytes);
	assert_memory_equal(bytes, expected, CNP_SIZE);
	assert_int_equal(packet_decode(bytes, CNP_SIZE, &packet), PACKET_IS_CNP);
	assert_int_equal(packet.header.dest_qpn, 0x010203);
	assert_true(packet.marks.becn && !packet.marks.fecn);
	assert_int_equal(packet_decode(bytes, CNP_SIZE - 4, &packet), PACKET_BAD_LENGTH);
	assert_int_equal(packet_decode(bytes, CNP_SIZE + 4, &packet), PACKET_BAD_LENGTH);
}

/* By the low five bits of an opcode; 0 where it is reserved. */
static const uint8_t rc_header_sizes[32] = {
	12, 12, 12, 16, 12, 16, 28, 12, 12, 16, 28, 32, 28, 16, 12,
	16, 16, 16, 24, 40, 40, 0,  16, 16, 0,	0,  0,	0,  32, 28,
};

static size_t header_size(unsigned opcode)
{
	unsigned row = opcode & 0x1f;
	size_t size = rc_header_sizes[row];

	switch (opcode >> 5) {
	case 0:
		return size;
	case 1:
		return row <= 0x0b ? size : 0;
	case 3:
		return row == 4 || row == 5 ? size + 8 : 0;
	case 5:
		return !size || (row >= 0x0d && row <= 0x12) ? size : size + 4;
	default:
		return 0;
	}
}

static bool carries_payload(unsigned opcode)
{
	unsigned row = opcode & 0x1f;

	return row != 0x0c && row != 0x1c && (row < 0x11 || row > 0x14);
}

/* From memory of just that size, so that a sanitizer sees any read past the end. */
static enum packet_verdict verdict_on(unsigned opcode, unsigned byte_1, size_t size)
{
	uint8_t *bytes = calloc(1, size);
	enum packet_verdict verdict;
	struct packet packet;

	memcpy(bytes, (uint8_t[]){ opcode, byte_1 }, MIN(size, 2));
	verdict = packet_decode(bytes, size, &packet);
	free(bytes);
	return verdict;
}

static void check_lengths(unsigned opcode, size_t headers)
{
	size_t most = carries_payload(opcode) ? PACKET_MAX_PAYLOAD : 0;

	for (size_t size = 1; size < headers + PACKET_MAX_PAYLOAD + 12; size++) {
		for (unsigned padding = 0; padding < 4; padding++) {
			bool fits = size % 4 == 0 && size >= headers + padding &&
				    size <= headers + most;

			assert_int_equal(verdict_on(opcode, padding << 4, size),
					 fits ? PACKET_VALID : PACKET_BAD_LENGTH);
		}
		if (size == headers + 12)
			size = headers + PACKET_MAX_PAYLOAD - 12;
	}
}

static void every_malformed_packet_is_refused(void **state)
{
	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		size_t headers = header_size(opcode);

		assert_int_equal(verdict_on(opcode, 1 + opcode % 15, 64), PACKET_BAD_VERSION);
		if (headers)
			check_lengths(opcode, headers);
		else if (opcode != 0x81)
			assert_int_equal(verdict_on(opcode, 0, 64), PACKET_BAD_OPCODE);
	}
}

static void headers_without_an_opcode_are_not_encoded(void **state)
{
	const struct packet_header impossible[] = {
		{ OP_READ, PACKET_ONLY, TRANSPORT_UC },
		{ OP_SEND, PACKET_FIRST, TRANSPORT_UD },
		{ OP_SEND, PACKET_FIRST | PACKET_IMMEDIATE },
		{ OP_WRITE, PACKET_ONLY | PACKET_INVALIDATE },
	};
	uint8_t bytes[PACKET_MAX_HEADERS];

	for (size_t i = 0; i < ARRAY_SIZE(impossible); i++)
		assert_int_equal(packet_encode(&impossible[i], &plain, bytes), 0);
}

/* Reserved bits are ignored on receipt and sent as zeros; all others survive. */
static void random_packets_survive_a_round_trip(void **state)
{
	struct random random = { 1 };

	for (unsigned round = 0; round < 100000; round++) {
		uint8_t bytes[PACKET_MAX_HEADERS + 64], again[sizeof(bytes)];
		unsigned opcode = random_below(&random, 256), changed = 0;
		size_t headers = header_size(opcode), size = headers;
		struct packet first, second;

		if (!headers)
			continue;
		random_fill(&random, bytes, sizeof(bytes));
		bytes[0] = opcode;
		bytes[1] &= carries_payload(opcode) ? 0xf0 : 0xc0;
		size += carries_payload(opcode) ? 4 * random_between(&random, 1, 16) : 0;
		assert_int_equal(packet_decode(bytes, size, &first), PACKET_VALID);
		assert_int_equal(packet_encode(&first.header, &first.marks, again), headers);
		assert_int_equal(packet_headers_size(&first.header), headers);
		assert_int_equal(packet_decode(again, size, &second), PACKET_VALID);
		assert_memory_equal(&first.header, &second.header, sizeof(first.header));

		bytes[4] &= 0xc0;
		bytes[8] &= 0x80;
		assert_memory_equal(bytes, again, BTH_SIZE);
		for (size_t i = BTH_SIZE; i < headers; i++) {
			assert_true(again[i] == bytes[i] || !again[i]);
			changed += again[i] != bytes[i];
		}
		assert_true(changed <= (opcode >= 0x60) + 3U * ((opcode & 0x1f) == 0x1c));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(captured_packets_encode_to_the_same_bytes),
		cmocka_unit_test(icrc_covers_all_but_what_routers_change),
		cmocka_unit_test(headers_have_their_layouts),
		cmocka_unit_test(congestion_notifications_are_recognised),
		cmocka_unit_test(every_malformed_packet_is_refused),
		cmocka_unit_test(headers_without_an_opcode_are_not_encoded),
		cmocka_unit_test(random_packets_survive_a_round_trip),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
