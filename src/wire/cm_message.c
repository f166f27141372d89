#include "wire/cm_message.h"

#include "wire/path.h"

#include <string.h>

#define MAD_HEADER_SIZE 24

/* Base version 1, class CM, class version 2, method Send. */
static const uint8_t mad_prefix[] = { 0x01, 0x07, 0x02, 0x03 };

/* Where a member of struct cm_message lies in a message. Bit 0 is a byte's most significant. */
struct field {
	uint16_t member, member_size;
	uint16_t first_bit, bits; /* no bits ends a layout */
	bool is_bytes;
};

#define MEMBER(name) offsetof(struct cm_message, name), sizeof(((struct cm_message *)0)->name)
#define NUMBER(name, byte, bit, bits) MEMBER(name), 8 * (byte) + (bit), bits, false
#define BYTES(name, byte, count) MEMBER(name), 8 * (byte), 8 * (count), true

static const struct field header_layout[] = {
	{ NUMBER(transaction, 8, 0, 64) },
	{ NUMBER(kind, 16, 0, 16) },
	{ NUMBER(ece_options, 20, 0, 32) },
	{ 0 },
};

/* The layouts below count from the end of the header. The alternate path is left empty. */
static const struct field req_layout[] = {
	{ BYTES(private_data, 140, 92) },
	{ NUMBER(local_id, 0, 0, 32) },
	{ BYTES(ece_vendor, 5, 3) },
	{ NUMBER(service_id, 8, 0, 64) },
	{ NUMBER(guid, 16, 0, 64) },
	{ NUMBER(qkey, 28, 0, 32) },
	{ NUMBER(qpn, 32, 0, 24) },
	{ NUMBER(responder_resources, 35, 0, 8) },
	{ NUMBER(eecn, 36, 0, 24) },
	{ NUMBER(initiator_depth, 39, 0, 8) },
	{ NUMBER(remote_response_time, 43, 0, 5) },
	{ NUMBER(service_type, 43, 5, 2) },
	{ NUMBER(has_flow_control, 43, 7, 1) },
	{ NUMBER(psn, 44, 0, 24) },
	{ NUMBER(local_response_time, 47, 0, 5) },
	{ NUMBER(retry_count, 47, 5, 3) },
	{ NUMBER(pkey, 48, 0, 16) },
	{ NUMBER(mtu, 50, 0, 4) },
	{ NUMBER(rnr_retry, 50, 5, 3) },
	{ NUMBER(max_cm_retries, 51, 0, 4) },
	{ NUMBER(has_srq, 51, 4, 1) },
	{ NUMBER(extended_type, 51, 5, 3) },
	{ NUMBER(local_lid, 52, 0, 16) },
	{ NUMBER(remote_lid, 54, 0, 16) },
	{ BYTES(local_gid, 56, 16) },
	{ BYTES(remote_gid, 72, 16) },
	{ NUMBER(flow_label, 88, 0, 20) },
	{ NUMBER(rate, 91, 2, 6) },
	{ NUMBER(traffic_class, 92, 0, 8) },
	{ NUMBER(hop_limit, 93, 0, 8) },
	{ NUMBER(service_level, 94, 0, 4) },
	{ NUMBER(is_subnet_local, 94, 4, 1) },
	{ NUMBER(ack_timeout, 95, 0, 5) },
	{ 0 },
};

static const struct field mra_layout[] = {
	{ BYTES(private_data, 10, 222) },  { NUMBER(local_id, 0, 0, 32) },
	{ NUMBER(remote_id, 4, 0, 32) },   { NUMBER(subject, 8, 0, 2) },
	{ NUMBER(service_time, 9, 0, 5) }, { 0 },
};

static const struct field rej_layout[] = {
	{ BYTES(private_data, 84, 148) },     { NUMBER(local_id, 0, 0, 32) },
	{ NUMBER(remote_id, 4, 0, 32) },      { NUMBER(subject, 8, 0, 2) },
	{ NUMBER(detail_length, 9, 0, 7) },   { NUMBER(reason, 10, 0, 16) },
	{ BYTES(detail, 12, CM_DETAIL_MAX) }, { 0 },
};

static const struct field rep_layout[] = {
	{ BYTES(private_data, 36, 196) },
	{ NUMBER(local_id, 0, 0, 32) },
	{ NUMBER(remote_id, 4, 0, 32) },
	{ NUMBER(qkey, 8, 0, 32) },
	{ NUMBER(qpn, 12, 0, 24) },
	{ BYTES(ece_vendor[0], 15, 1) },
	{ NUMBER(eecn, 16, 0, 24) },
	{ BYTES(ece_vendor[1], 19, 1) },
	{ NUMBER(psn, 20, 0, 24) },
	{ BYTES(ece_vendor[2], 23, 1) },
	{ NUMBER(responder_resources, 24, 0, 8) },
	{ NUMBER(initiator_depth, 25, 0, 8) },
	{ NUMBER(ack_delay, 26, 0, 5) },
	{ NUMBER(failover, 26, 5, 2) },
	{ NUMBER(has_flow_control, 26, 7, 1) },
	{ NUMBER(rnr_retry, 27, 0, 3) },
	{ NUMBER(has_srq, 27, 3, 1) },
	{ NUMBER(guid, 28, 0, 64) },
	{ 0 },
};

static const struct field rtu_or_drep_layout[] = {
	{ BYTES(private_data, 8, 224) },
	{ NUMBER(local_id, 0, 0, 32) },
	{ NUMBER(remote_id, 4, 0, 32) },
	{ 0 },
};

static const struct field dreq_layout[] = {
	{ BYTES(private_data, 12, 220) },
	{ NUMBER(local_id, 0, 0, 32) },
	{ NUMBER(remote_id, 4, 0, 32) },
	{ NUMBER(qpn, 8, 0, 24) },
	{ 0 },
};

static const struct field sidr_req_layout[] = {
	{ BYTES(private_data, 16, 216) },
	{ NUMBER(local_id, 0, 0, 32) },
	{ NUMBER(pkey, 4, 0, 16) },
	{ NUMBER(service_id, 8, 0, 64) },
	{ 0 },
};

static const struct field sidr_rep_layout[] = {
	{ BYTES(private_data, 96, 136) },
	{ NUMBER(remote_id, 0, 0, 32) },
	{ NUMBER(reason, 4, 0, 8) },
	{ NUMBER(detail_length, 5, 0, 8) },
	{ BYTES(ece_vendor[0], 6, 1) },
	{ BYTES(ece_vendor[1], 7, 1) },
	{ NUMBER(qpn, 8, 0, 24) },
	{ BYTES(ece_vendor[2], 11, 1) },
	{ NUMBER(service_id, 12, 0, 64) },
	{ NUMBER(qkey, 20, 0, 32) },
	{ BYTES(detail, 24, CM_DETAIL_MAX) },
	{ 0 },
};

/* Each lists its private data first. */
static const struct field *const layouts[] = {
	[CM_REQ] = req_layout,		 [CM_MRA] = mra_layout,
	[CM_REJ] = rej_layout,		 [CM_REP] = rep_layout,
	[CM_RTU] = rtu_or_drep_layout,	 [CM_DREQ] = dreq_layout,
	[CM_DREP] = rtu_or_drep_layout,	 [CM_SIDR_REQ] = sidr_req_layout,
	[CM_SIDR_REP] = sidr_rep_layout,
};

/* A member of any width is the start of a uint64_t. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the host is little-endian");

static unsigned end_byte(const struct field *field)
{
	return (field->first_bit + field->bits + 7U) / 8;
}

/* The bits between a number and the end of its last byte. */
static unsigned slack(const struct field *field)
{
	return 8 * end_byte(field) - field->first_bit - field->bits;
}

static uint64_t mask(const struct field *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

static void write_fields(const struct field *layout, const struct cm_message *message,
			 uint8_t *bytes)
{
	for (const struct field *field = layout; field->bits; field++) {
		const char *member = (const char *)message + field->member;
		uint64_t value = 0;

		if (field->is_bytes) {
			memcpy(bytes + field->first_bit / 8, member, field->bits / 8);
			continue;
		}
		memcpy(&value, member, field->member_size);
		value = (value & mask(field)) << slack(field);
		for (unsigned i = end_byte(field); value; value >>= 8)
			bytes[--i] |= (uint8_t)value;
	}
}

static void read_fields(const struct field *layout, const uint8_t *bytes,
			struct cm_message *message)
{
	for (const struct field *field = layout; field->bits; field++) {
		char *member = (char *)message + field->member;
		uint64_t value = 0;

		if (field->is_bytes) {
			memcpy(member, bytes + field->first_bit / 8, field->bits / 8);
			continue;
		}
		for (unsigned i = field->first_bit / 8; i < end_byte(field); i++)
			value = value << 8 | bytes[i];
		value = value >> slack(field) & mask(field);
		memcpy(member, &value, field->member_size);
	}
}

void cm_encode(const struct cm_message *message, uint8_t mad[MAD_SIZE])
{
	memset(mad, 0, MAD_SIZE);
	memcpy(mad, mad_prefix, sizeof(mad_prefix));
	write_fields(header_layout, message, mad);
	write_fields(layouts[message->kind], message, mad + MAD_HEADER_SIZE);
}

bool cm_decode(const void *mad, size_t length, struct cm_message *message)
{
	if (length != MAD_SIZE || memcmp(mad, mad_prefix, sizeof(mad_prefix)) != 0)
		return false;
	memset(message, 0, sizeof(*message));
	read_fields(header_layout, mad, message);
	if (message->kind < CM_REQ || message->kind > CM_SIDR_REP)
		return false;
	read_fields(layouts[message->kind], (const uint8_t *)mad + MAD_HEADER_SIZE, message);
	return true;
}

size_t cm_private_data_size(enum cm_kind kind)
{
	return layouts[kind][0].bits / 8;
}

/* An IPv4 address follows twelve zero bytes: it lacks the two 0xff of a mapped one. */
enum {
	IP_HEADER_VERSION = 0,
	IP_HEADER_IP_VERSION = 1,
	IP_HEADER_PORT = 2,
	IP_HEADER_SOURCE = 4,
	IP_HEADER_DESTINATION = 20,
};

void cm_ip_header_encode(const struct cm_ip_header *header, uint8_t bytes[CM_IP_HEADER_SIZE])
{
	bool is_ipv4 = gid_is_ipv4(&header->destination);
	size_t skip = is_ipv4 ? GID_IPV4_OFFSET : 0;

	memset(bytes, 0, CM_IP_HEADER_SIZE);
	bytes[IP_HEADER_IP_VERSION] = (is_ipv4 ? 4 : 6) << 4;
	bytes[IP_HEADER_PORT] = header->source_port >> 8;
	bytes[IP_HEADER_PORT + 1] = (uint8_t)header->source_port;
	memcpy(bytes + IP_HEADER_SOURCE + skip, header->source.raw + skip, 16 - skip);
	memcpy(bytes + IP_HEADER_DESTINATION + skip, header->destination.raw + skip, 16 - skip);
}

bool cm_ip_header_decode(const uint8_t bytes[CM_IP_HEADER_SIZE], struct cm_ip_header *header)
{
	static const union ibv_gid mapped = { .raw = { [10] = 0xff, [11] = 0xff } };
	unsigned ip_version = bytes[IP_HEADER_IP_VERSION] >> 4;
	size_t skip = ip_version == 4 ? GID_IPV4_OFFSET : 0;

	if (bytes[IP_HEADER_VERSION] != 0 || (ip_version != 4 && ip_version != 6))
		return false;
	header->source = header->destination = mapped;
	header->source_port = bytes[IP_HEADER_PORT] << 8 | bytes[IP_HEADER_PORT + 1];
	memcpy(header->source.raw + skip, bytes + IP_HEADER_SOURCE + skip, 16 - skip);
	memcpy(header->destination.raw + skip, bytes + IP_HEADER_DESTINATION + skip, 16 - skip);
	return true;
}
