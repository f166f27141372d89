#include "wire/codec.h"

#include <endian.h>
#include <string.h>

/* An opcode is a service in its top three bits and a row of the table in the other five. */
#define OPCODE_ROWS 32
#define OPCODE_CNP 0x81

static const uint8_t services[] = {
	[TRANSPORT_RC] = 0x00,
	[TRANSPORT_UC] = 0x20,
	[TRANSPORT_UD] = 0x60,
	[TRANSPORT_XRC] = 0xa0,
};

enum bth_bit {
	/* Byte 1. */
	BTH_SOLICITED = 0x80,
	BTH_MIGRATED = 0x40,
	BTH_PADDING_SHIFT = 4,
	BTH_VERSION_MASK = 0x0f,
	/* Byte 4. */
	BTH_FECN = 0x80,
	BTH_BECN = 0x40,
	/* Byte 8. */
	BTH_ACK_REQUEST = 0x80,
};

/* What follows the BTH. */
enum part {
	XRCETH = 1 << 0,
	DETH = 1 << 1,
	FETH = 1 << 2,
	RETH = 1 << 3,
	ATOMIC_ETH = 1 << 4,
	AETH = 1 << 5,
	ATOMIC_ACK_ETH = 1 << 6,
	IMMDT = 1 << 7,
	IETH = 1 << 8,
	PAYLOAD = 1 << 9,
};

enum {
	RELIABLE = 1 << TRANSPORT_RC | 1 << TRANSPORT_XRC,
	CONNECTED = RELIABLE | 1 << TRANSPORT_UC,
	ANY = CONNECTED | 1 << TRANSPORT_UD,
};

enum {
	MIDDLE = 0,
	FIRST = PACKET_FIRST,
	LAST = PACKET_LAST,
	ONLY = PACKET_ONLY,
	OPCODE_FLAGS = PACKET_ONLY | PACKET_IMMEDIATE | PACKET_INVALIDATE,
};

static const struct opcode {
	uint8_t operation, flags;
	uint8_t transports; /* none in a reserved row */
	uint16_t parts;
} opcodes[OPCODE_ROWS] = {
	[0x00] = { OP_SEND, FIRST, CONNECTED, PAYLOAD },
	[0x01] = { OP_SEND, MIDDLE, CONNECTED, PAYLOAD },
	[0x02] = { OP_SEND, LAST, CONNECTED, PAYLOAD },
	[0x03] = { OP_SEND, LAST | PACKET_IMMEDIATE, CONNECTED, IMMDT | PAYLOAD },
	[0x04] = { OP_SEND, ONLY, ANY, PAYLOAD },
	[0x05] = { OP_SEND, ONLY | PACKET_IMMEDIATE, ANY, IMMDT | PAYLOAD },
	[0x06] = { OP_WRITE, FIRST, CONNECTED, RETH | PAYLOAD },
	[0x07] = { OP_WRITE, MIDDLE, CONNECTED, PAYLOAD },
	[0x08] = { OP_WRITE, LAST, CONNECTED, PAYLOAD },
	[0x09] = { OP_WRITE, LAST | PACKET_IMMEDIATE, CONNECTED, IMMDT | PAYLOAD },
	[0x0a] = { OP_WRITE, ONLY, CONNECTED, RETH | PAYLOAD },
	[0x0b] = { OP_WRITE, ONLY | PACKET_IMMEDIATE, CONNECTED, RETH | IMMDT | PAYLOAD },
	[0x0c] = { OP_READ, ONLY, RELIABLE, RETH },
	[0x0d] = { OP_READ_RESPONSE, FIRST, RELIABLE, AETH | PAYLOAD },
	[0x0e] = { OP_READ_RESPONSE, MIDDLE, RELIABLE, PAYLOAD },
	[0x0f] = { OP_READ_RESPONSE, LAST, RELIABLE, AETH | PAYLOAD },
	[0x10] = { OP_READ_RESPONSE, ONLY, RELIABLE, AETH | PAYLOAD },
	[0x11] = { OP_ACK, ONLY, RELIABLE, AETH },
	[0x12] = { OP_ATOMIC_ACK, ONLY, RELIABLE, AETH | ATOMIC_ACK_ETH },
	[0x13] = { OP_COMPARE_SWAP, ONLY, RELIABLE, ATOMIC_ETH },
	[0x14] = { OP_FETCH_ADD, ONLY, RELIABLE, ATOMIC_ETH },
	[0x16] = { OP_SEND, LAST | PACKET_INVALIDATE, RELIABLE, IETH | PAYLOAD },
	[0x17] = { OP_SEND, ONLY | PACKET_INVALIDATE, RELIABLE, IETH | PAYLOAD },
	[0x1c] = { OP_FLUSH, ONLY, RELIABLE, FETH | RETH },
	[0x1d] = { OP_ATOMIC_WRITE, ONLY, RELIABLE, RETH | PAYLOAD },
};

#define MEMBER(name) offsetof(struct packet_header, name)

/* The fields of the extension headers, in their order on the wire. */
static const struct field {
	uint16_t part;
	uint8_t reserved, width; /* bytes: those before the field, and its own */
	uint8_t offset;		 /* in struct packet_header */
} fields[] = {
	{ XRCETH, 1, 3, MEMBER(srq_number) },
	{ DETH, 0, 4, MEMBER(qkey) },
	{ DETH, 1, 3, MEMBER(source_qpn) },
	{ FETH, 3, 1, MEMBER(flush_type) },
	{ RETH | ATOMIC_ETH, 0, 8, MEMBER(address) },
	{ RETH | ATOMIC_ETH, 0, 4, MEMBER(rkey) },
	{ RETH, 0, 4, MEMBER(total_length) },
	{ ATOMIC_ETH, 0, 8, MEMBER(swap_add) },
	{ ATOMIC_ETH, 0, 8, MEMBER(compare) },
	{ AETH, 0, 1, MEMBER(syndrome) },
	{ AETH, 0, 3, MEMBER(msn) },
	{ ATOMIC_ACK_ETH, 0, 8, MEMBER(original) },
	{ IETH, 0, 4, MEMBER(invalidate_key) },
};

/* The low bytes of a member are its first. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are stored little-endian");

/* With its loop over a table or over a width unrolled, each field is a test and a few moves. */
#define UNROLLED _Pragma("GCC unroll 32")

static inline __attribute__((always_inline)) void copy_reversed(void *to, const void *from,
								unsigned width)
{
	UNROLLED
	for (unsigned i = 0; i < width; i++)
		((uint8_t *)to)[i] = ((const uint8_t *)from)[width - 1 - i];
}

static unsigned parts_of(const struct opcode *opcode, enum transport transport)
{
	if (transport == TRANSPORT_UD)
		return opcode->parts | DETH;
	if (transport == TRANSPORT_XRC && !operation_is_response(opcode->operation))
		return opcode->parts | XRCETH;
	return opcode->parts;
}

static void encode_bth(uint8_t opcode, const struct packet_header *header,
		       const struct packet_marks *marks, uint8_t *bth)
{
	uint64_t second = (header->flags & PACKET_SOLICITED ? BTH_SOLICITED : 0) |
			  (marks->is_migrated ? BTH_MIGRATED : 0) |
			  packet_padding(header->length) << BTH_PADDING_SHIFT;
	uint64_t fifth = (marks->fecn ? BTH_FECN : 0) | (marks->becn ? BTH_BECN : 0);
	uint32_t ninth = header->flags & PACKET_ACK_REQUEST ? BTH_ACK_REQUEST : 0;
	uint64_t head =
		htobe64((uint64_t)opcode << 56 | second << 48 | (uint64_t)marks->pkey << 32 |
			fifth << 24 | (header->dest_qpn & QPN_MASK));
	uint32_t tail = htobe32(ninth << 24 | (header->psn & PSN_MASK));

	/* In whole words, since the ICRC loads them at once. */
	memcpy(bth, &head, sizeof(head));
	memcpy(bth + sizeof(head), &tail, sizeof(tail));
}

static void decode_bth(const uint8_t *bth, struct packet *packet)
{
	*packet = (struct packet){
		.header.flags = (bth[1] & BTH_SOLICITED ? PACKET_SOLICITED : 0) |
				(bth[8] & BTH_ACK_REQUEST ? PACKET_ACK_REQUEST : 0),
		.marks = { .is_migrated = bth[1] & BTH_MIGRATED,
			   .fecn = bth[4] & BTH_FECN,
			   .becn = bth[4] & BTH_BECN },
	};
	copy_reversed(&packet->marks.pkey, bth + 2, 2);
	copy_reversed(&packet->header.dest_qpn, bth + 5, 3);
	copy_reversed(&packet->header.psn, bth + 9, 3);
}

static const struct opcode *opcode_of(const struct packet_header *header)
{
	UNROLLED
	for (const struct opcode *row = opcodes; row < opcodes + OPCODE_ROWS; row++)
		if (row->operation == header->operation &&
		    row->flags == (header->flags & OPCODE_FLAGS) &&
		    row->transports & 1 << header->transport)
			return row;
	return NULL;
}

size_t packet_headers_size(const struct packet_header *header)
{
	const struct opcode *opcode = opcode_of(header);
	unsigned parts = opcode ? parts_of(opcode, header->transport) : 0;
	size_t size = BTH_SIZE + (parts & IMMDT ? sizeof(header->immediate) : 0);

	if (!(parts & ~(PAYLOAD | IMMDT)))
		return size;
	UNROLLED
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		size += parts & field->part ? field->reserved + field->width : 0;
	return size;
}

size_t packet_encode(const struct packet_header *header, const struct packet_marks *marks,
		     uint8_t bytes[PACKET_MAX_HEADERS])
{
	const struct opcode *opcode = opcode_of(header);
	size_t size = BTH_SIZE;
	unsigned parts;

	if (!opcode)
		return 0;
	parts = parts_of(opcode, header->transport);
	encode_bth(services[header->transport] | (opcode - opcodes), header, marks, bytes);
	UNROLLED
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		if (!(parts & field->part))
			continue;
		memset(bytes + size, 0, field->reserved);
		size += field->reserved;
		copy_reversed(bytes + size, (const char *)header + field->offset, field->width);
		size += field->width;
	}
	if (parts & IMMDT) {
		memcpy(bytes + size, &header->immediate, sizeof(header->immediate));
		size += sizeof(header->immediate);
	}
	return size;
}

void packet_encode_cnp(uint32_t dest_qpn, uint16_t pkey, uint8_t bytes[CNP_SIZE])
{
	memset(bytes, 0, CNP_SIZE);
	encode_bth(OPCODE_CNP, &(struct packet_header){ .dest_qpn = dest_qpn },
		   &(struct packet_marks){ .pkey = pkey, .becn = true }, bytes);
}

static const struct opcode *decode_opcode(uint8_t byte, struct packet_header *header)
{
	const struct opcode *opcode = &opcodes[byte % OPCODE_ROWS];

	for (unsigned transport = 0; transport < ARRAY_SIZE(services); transport++) {
		if (services[transport] != (byte & -OPCODE_ROWS) ||
		    !(opcode->transports & 1 << transport))
			continue;
		header->transport = transport;
		header->operation = opcode->operation;
		header->flags |= opcode->flags;
		return opcode;
	}
	return NULL;
}

/* Returns where the payload starts, or NULL if the headers run past @end. */
static const uint8_t *decode_extensions(const uint8_t *at, const uint8_t *end, unsigned parts,
					struct packet_header *header)
{
	UNROLLED
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		if (!(parts & field->part))
			continue;
		if (end - at < field->reserved + field->width)
			return NULL;
		at += field->reserved;
		copy_reversed((char *)header + field->offset, at, field->width);
		at += field->width;
	}
	if (!(parts & IMMDT))
		return at;
	if ((size_t)(end - at) < sizeof(header->immediate))
		return NULL;
	memcpy(&header->immediate, at, sizeof(header->immediate));
	return at + sizeof(header->immediate);
}

enum packet_verdict packet_decode(const void *bytes, size_t size, struct packet *packet)
{
	const uint8_t *bth = bytes, *end = bth + size;
	const struct opcode *opcode;
	size_t padding, padded;

	if (size < BTH_SIZE || size % 4)
		return PACKET_BAD_LENGTH;
	if (bth[1] & BTH_VERSION_MASK)
		return PACKET_BAD_VERSION;
	decode_bth(bth, packet);
	if (bth[0] == OPCODE_CNP)
		return size == CNP_SIZE ? PACKET_IS_CNP : PACKET_BAD_LENGTH;
	opcode = decode_opcode(bth[0], &packet->header);
	if (!opcode)
		return PACKET_BAD_OPCODE;
	packet->payload = decode_extensions(
		bth + BTH_SIZE, end, parts_of(opcode, packet->header.transport), &packet->header);
	if (!packet->payload)
		return PACKET_BAD_LENGTH;

	padding = bth[1] >> BTH_PADDING_SHIFT & 3;
	padded = end - packet->payload;
	if (padding > padded || padded > (opcode->parts & PAYLOAD ? PACKET_MAX_PAYLOAD : 0))
		return PACKET_BAD_LENGTH;
	packet->header.length = padded - padding;
	return PACKET_VALID;
}
