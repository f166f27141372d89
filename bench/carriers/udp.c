/*
 * The limit for RoCEv2 from UDP sockets: GSO and GRO, and at each end a CRC and one copy, with no
 * headers to parse and no acknowledgements.
 */
#include "meter/meter.h"
#include "wire/icrc.h"

#include <err.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_DATAGRAM 65000
#define MAX_SEGMENTS 64
#define SOCKET_BUFFER (1 << 20)

struct udp {
	int fd;
	size_t size;		       /* of the messages that the rest is set up for */
	size_t packets, payload, step; /* in a message, in a packet, and from one to the next */
	size_t staged, received;       /* packets */
	uint8_t out[1 << 16], in[1 << 16];
};

static void set_option(int fd, int level, int name, int value)
{
	require(!setsockopt(fd, level, name, &value, sizeof(value)), "setsockopt");
}

static void open_udp(struct end *end)
{
	struct udp *udp = allocate(sizeof(*udp));

	if (!end->mtu || end->mtu > PACKET_MAX_PAYLOAD)
		errx(EXIT_FAILURE, "mtu must be 1 to %d", PACKET_MAX_PAYLOAD);
	udp->fd = socket(AF_INET, SOCK_DGRAM, 0);
	set_option(udp->fd, SOL_UDP, UDP_GRO, 1);
	set_option(udp->fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER);
	require(!bind(udp->fd, (const void *)&end->address, sizeof(end->address)), "bind");
	require(!connect(udp->fd, (const void *)&end->peer_address, sizeof(end->peer_address)),
		"connect");
	end->is_lossy = true;
	end->state = udp;
}

/* A message is cut into equal packets. What is left of the last size is thrown away. */
static void follow_size(struct udp *udp, size_t size, size_t mtu)
{
	if (udp->size == size)
		return;
	udp->size = size;
	udp->packets = howmany(size, mtu);
	udp->payload = size / udp->packets;
	udp->step = BTH_SIZE + udp->payload + ICRC_SIZE;
	udp->received = 0;
	set_option(udp->fd, SOL_UDP, UDP_SEGMENT, (int)udp->step);
	while (recv(udp->fd, udp->in, sizeof(udp->in), MSG_DONTWAIT) > 0)
		;
}

static void flush(struct udp *udp)
{
	require(send(udp->fd, udp->out, udp->staged * udp->step, 0) >= 0, "send");
	udp->staged = 0;
}

static bool send_packets(struct end *end, bool is_last)
{
	const uint8_t *message = buffer_next(&end->near, end->size);
	struct udp *udp = end->state;

	for (size_t i = 0; i < udp->packets; i++) {
		if (udp->staged == MAX_SEGMENTS || (udp->staged + 1) * udp->step > LARGEST_DATAGRAM)
			flush(udp);

		uint8_t *packet = udp->out + udp->staged++ * udp->step;
		size_t sealed = udp->step - ICRC_SIZE;

		memcpy(packet + BTH_SIZE, message + i * udp->payload, udp->payload);
		icrc_store(icrc_add(0, packet, sealed), packet + sealed);
	}
	if (is_last)
		flush(udp);
	return true;
}

static unsigned receive_packets(struct end *end, bool may_block)
{
	struct udp *udp = end->state;
	unsigned messages = 0;

	follow_size(udp, end->size, end->mtu);
	if (end->to_receive <= 0)
		return 0;

	ssize_t length = recv(udp->fd, udp->in, sizeof(udp->in), MSG_DONTWAIT);
	size_t sealed = udp->step - ICRC_SIZE;

	for (const uint8_t *packet = udp->in; packet - udp->in < length; packet += udp->step) {
		uint8_t expected[ICRC_SIZE];

		icrc_store(icrc_add(0, packet, sealed), expected);
		if (memcmp(expected, packet + sealed, ICRC_SIZE) != 0)
			errx(EXIT_FAILURE, "a packet is damaged");
		memcpy(end->far.bytes + udp->received * udp->payload, packet + BTH_SIZE,
		       udp->payload);
		if (++udp->received == udp->packets) {
			udp->received = 0;
			messages++;
		}
	}
	return messages;
}

const struct carrier carrier = { open_udp, send_packets, receive_packets };
