#include "wire/rds.h"

#include "wire/ip_address.h"

#include <endian.h>

#define EXTENSION_SPACE 16
/* "vb", and the version of our additions. Linux sends zeros here, and does not look. */
#define MARK 0x76620001
#define MINOR_VERSIONS 0x3

struct __attribute__((packed)) header_layout {
	__be64 sequence, ack;
	__be32 length;
	__be16 source_port, destination_port;
	uint8_t flags, credits, kind, padding[3];
	uint16_t checksum;
	uint8_t extensions[EXTENSION_SPACE];
};

/* After the two addresses. */
struct __attribute__((packed)) connect_layout {
	uint8_t major, minor;
	__be16 minor_versions;
	uint8_t type_of_service, reserved[3];
	__be64 ack;
	__be32 credits;
	__be32 mark;
};

struct __attribute__((packed)) hello_layout {
	__be64 generation, peer_generation, ack;
	__be32 control_qpn, control_psn, mtu, credits;
};

_Static_assert(sizeof(struct header_layout) == RDS_HEADER_SIZE, "Linux's header");
_Static_assert(sizeof(struct hello_layout) == RDS_HELLO_SIZE, "our hello");

enum extension {
	EXTENSION_VERSION = 1,
	EXTENSION_RDMA = 2,
	EXTENSION_RDMA_DEST = 3,
	EXTENSION_PATHS = 5,
	EXTENSION_GENERATION = 6,
};

/* What follows the type byte. Any other type ends the list. */
static const uint8_t extension_sizes[] = {
	[EXTENSION_VERSION] = 4, [EXTENSION_RDMA] = 4,	     [EXTENSION_RDMA_DEST] = 8,
	[EXTENSION_PATHS] = 2,	 [EXTENSION_GENERATION] = 4,
};

/* As IP's, which is the same in either byte order. */
static uint16_t checksum(const uint8_t bytes[RDS_HEADER_SIZE])
{
	uint64_t sum = 0;

	for (size_t at = 0; at < RDS_HEADER_SIZE; at += sizeof(uint32_t)) {
		uint32_t word;

		memcpy(&word, bytes + at, sizeof(word));
		sum += word;
	}
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)~sum;
}

static uint8_t *write_word(uint8_t *at, uint32_t word)
{
	return (uint8_t *)memcpy(at, &(__be32){ htobe32(word) }, sizeof(word)) + sizeof(word);
}

static uint32_t read_word(const uint8_t *at)
{
	__be32 word;

	memcpy(&word, at, sizeof(word));
	return be32toh(word);
}

void rds_header_encode(const struct rds_header *header, uint8_t bytes[RDS_HEADER_SIZE])
{
	struct header_layout layout = {
		.sequence = htobe64(header->sequence),
		.ack = htobe64(header->ack),
		.length = htobe32(header->length),
		.source_port = htobe16(header->source_port),
		.destination_port = htobe16(header->destination_port),
		.flags = header->flags,
		.credits = header->credits,
		.kind = header->kind,
	};
	uint8_t *at = layout.extensions;

	if (unlikely(header->used_key)) {
		*at++ = EXTENSION_RDMA;
		at = write_word(at, header->used_key);
	}
	if (unlikely(header->cookie)) {
		*at++ = EXTENSION_RDMA_DEST;
		write_word(write_word(at, (uint32_t)header->cookie), header->cookie >> 32);
	}
	layout.checksum = checksum((const uint8_t *)&layout);
	memcpy(bytes, &layout, sizeof(layout));
}

static void read_extensions(const uint8_t *at, struct rds_header *header)
{
	const uint8_t *end = at + EXTENSION_SPACE;

	while (at < end && *at < ARRAY_SIZE(extension_sizes)) {
		uint8_t type = *at++, size = extension_sizes[type];

		if (!size || size > end - at)
			return;
		if (type == EXTENSION_RDMA)
			header->used_key = read_word(at);
		else if (type == EXTENSION_RDMA_DEST)
			header->cookie = read_word(at) | (uint64_t)read_word(at + 4) << 32;
		at += size;
	}
}

bool rds_header_decode(const uint8_t bytes[RDS_HEADER_SIZE], struct rds_header *header)
{
	struct header_layout layout;

	memcpy(&layout, bytes, sizeof(layout));
	*header = (struct rds_header){
		.sequence = be64toh(layout.sequence),
		.ack = be64toh(layout.ack),
		.length = be32toh(layout.length),
		.source_port = be16toh(layout.source_port),
		.destination_port = be16toh(layout.destination_port),
		.flags = layout.flags,
		.credits = layout.credits,
		.kind = layout.kind,
	};
	read_extensions(layout.extensions, header);
	return !layout.checksum || !checksum(bytes);
}

static size_t address_size(bool is_ipv4)
{
	return is_ipv4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* No credits are offered, which turns Linux's own off, and no ack, which it would take on trust. */
size_t rds_connect_data_encode(const struct rds_connect_data *data, uint8_t *bytes)
{
	size_t size = address_size(gid_is_ipv4(&data->source)), from = sizeof(data->source) - size;
	struct connect_layout layout = {
		.major = data->major,
		.minor = data->minor,
		.minor_versions = htobe16(MINOR_VERSIONS),
		.mark = data->is_verbatim ? htobe32(MARK) : 0,
	};

	memcpy(bytes, data->source.raw + from, size);
	memcpy(bytes + size, data->destination.raw + from, size);
	memcpy(bytes + 2 * size, &layout, sizeof(layout));
	return 2 * size + sizeof(layout);
}

bool rds_connect_data_decode(const uint8_t *bytes, bool is_ipv4, struct rds_connect_data *data)
{
	size_t size = address_size(is_ipv4), from = sizeof(data->source) - size;
	struct connect_layout layout;

	memcpy(&layout, bytes + 2 * size, sizeof(layout));
	*data = (struct rds_connect_data){ gid_of_ipv4(0), gid_of_ipv4(0), layout.major,
					   layout.minor, layout.mark == htobe32(MARK) };
	memcpy(data->source.raw + from, bytes, size);
	memcpy(data->destination.raw + from, bytes + size, size);
	return (data->major == 3 && data->minor == 1) || (data->major == 4 && data->minor <= 1);
}

void rds_hello_encode(const struct rds_hello *hello, uint8_t bytes[RDS_HELLO_SIZE])
{
	struct hello_layout layout = {
		htobe64(hello->generation),  htobe64(hello->peer_generation), htobe64(hello->ack),
		htobe32(hello->control_qpn), htobe32(hello->control_psn),     htobe32(hello->mtu),
		htobe32(hello->credits),
	};

	memcpy(bytes, &layout, sizeof(layout));
}

void rds_hello_decode(const uint8_t bytes[RDS_HELLO_SIZE], struct rds_hello *hello)
{
	struct hello_layout layout;

	memcpy(&layout, bytes, sizeof(layout));
	*hello = (struct rds_hello){
		be64toh(layout.generation),  be64toh(layout.peer_generation), be64toh(layout.ack),
		be32toh(layout.control_qpn), be32toh(layout.control_psn),     be32toh(layout.mtu),
		be32toh(layout.credits),
	};
}
