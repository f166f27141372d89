/* The RDS header and connect data, against what Linux sent in captures/rds-roce.pcap. */
#include "captures/capture.h"
#include "wire/cm_message.h"
#include "wire/codec.h"
#include "wire/ip_address.h"
#include "wire/rds.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MAP_SIZE 8192

static struct packet decoded(const struct captured *captured)
{
	struct packet packet;

	assert_int_equal(packet_decode(captured->packet, captured->size, &packet), PACKET_VALID);
	return packet;
}

static void linux_headers_decode_and_encode_to_the_same_bytes(void **state)
{
	static const struct {
		uint16_t source_port, destination_port;
		uint32_t length;
	} from_client[] = {
		{ 0, 0, MAP_SIZE }, { 0, 0, MAP_SIZE }, { 4001, 0, 0 },	      { 0, 0, 0 },
		{ 4001, 4002, 13 }, { 4001, 4002, 0 },	{ 4001, 4002, 5000 }, { 4001, 4002, 5000 },
	};
	struct capture capture = capture_read("rds-roce");
	size_t seen = 0;

	for (size_t i = 0; i < capture.count; i++) {
		struct packet packet = decoded(&capture.packets[i]);
		uint8_t bytes[RDS_HEADER_SIZE];
		struct rds_header header;

		if (packet.header.transport != TRANSPORT_RC || packet.header.operation != OP_SEND ||
		    !(packet.header.flags & PACKET_FIRST))
			continue;
		assert_true(rds_header_decode(packet.payload, &header));
		rds_header_encode(&header, bytes);
		assert_memory_equal(bytes, packet.payload, sizeof(bytes));
		assert_int_equal(header.kind, RDS_KIND_MESSAGE);
		assert_int_equal(header.flags == RDS_FLAG_MAP, header.length == MAP_SIZE);
		if (!capture.packets[i].is_from_client)
			continue;
		assert_in_range(seen, 0, ARRAY_SIZE(from_client) - 1);
		assert_int_equal(header.source_port, from_client[seen].source_port);
		assert_int_equal(header.destination_port, from_client[seen].destination_port);
		assert_int_equal(header.length, from_client[seen++].length);
	}
	assert_int_equal(seen, ARRAY_SIZE(from_client));
	capture_free(&capture);
}

static void linux_connect_data_differs_from_ours_only_in_its_padding(void **state)
{
	struct capture capture = capture_read("rds-roce");

	for (unsigned is_reply = 0; is_reply < 2; is_reply++) {
		union ibv_gid sender = gid_of_ipv4(htonl(0xc0000203 - is_reply));
		struct rds_connect_data data;
		struct cm_message message;
		const uint8_t *theirs = message.private_data + (is_reply ? 0 : CM_IP_HEADER_SIZE);
		uint8_t ours[32];

		assert_true(
			cm_decode(decoded(&capture.packets[is_reply]).payload, MAD_SIZE, &message));
		assert_true(is_reply || (uint16_t)message.service_id == RDS_SERVICE_IPV4);
		assert_true(rds_connect_data_decode(theirs, true, &data));
		assert_true(gid_equal(&data.source, &sender));
		assert_false(data.is_verbatim);
		assert_int_equal(rds_connect_data_encode(&data, ours), sizeof(ours));
		assert_memory_equal(ours, theirs, sizeof(ours));
		data.is_verbatim = true;
		rds_connect_data_encode(&data, ours);
		assert_memory_equal(ours, theirs, 28);
		assert_true(rds_connect_data_decode(ours, true, &data) && data.is_verbatim);
		ours[9] = 0;
		assert_false(rds_connect_data_decode(ours, true, &data));
	}
	capture_free(&capture);
}

static void extensions_are_laid_out_as_linux_has_them(void **state)
{
	static const uint8_t expected[16] = { 2, 0xa, 0xb, 0xc, 0xd, 3, 5, 6, 7, 8, 1, 2, 3, 4 };
	struct rds_header header = { .used_key = 0x0a0b0c0d, .cookie = 0x0102030405060708 }, again;
	uint8_t bytes[RDS_HEADER_SIZE];

	rds_header_encode(&header, bytes);
	assert_memory_equal(bytes + 32, expected, sizeof(expected));
	assert_true(rds_header_decode(bytes, &again));
	assert_true(again.used_key == header.used_key && again.cookie == header.cookie);
}

static void extension_that_overruns_the_header_is_ignored(void **state)
{
	uint8_t bytes[RDS_HEADER_SIZE] = { [32] = 1, [37] = 6, [42] = 3, 9, 9, 9, 9, 9 };
	struct rds_header header;

	assert_true(rds_header_decode(bytes, &header));
	assert_int_equal(header.cookie, 0);
}

static void any_flipped_bit_fails_the_checksum(void **state)
{
	struct rds_header header = { 7, 9, 1000, 4001, 4002 };
	uint8_t bytes[RDS_HEADER_SIZE];

	rds_header_encode(&header, bytes);
	for (unsigned bit = 0; bit < 8 * sizeof(bytes); bit++) {
		bytes[bit / 8] ^= 1 << bit % 8;
		assert_false(rds_header_decode(bytes, &header));
		bytes[bit / 8] ^= 1 << bit % 8;
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(linux_headers_decode_and_encode_to_the_same_bytes),
		cmocka_unit_test(linux_connect_data_differs_from_ours_only_in_its_padding),
		cmocka_unit_test(extensions_are_laid_out_as_linux_has_them),
		cmocka_unit_test(extension_that_overruns_the_header_is_ignored),
		cmocka_unit_test(any_flipped_bit_fails_the_checksum),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
