/*
 * The ceiling for RoCEv2 from UDP sockets: GSO and GRO, and at each end a CRC and one copy, with no
 * headers to parse and no acknowledgements. The server prints the GB/s that it placed.
 *
 *	bench-udp PAYLOAD [SERVER]
 */
#include "wire/icrc.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MEASURED_SECONDS 0.4
#define SENDING_SECONDS 0.6
#define PATIENCE_SECONDS 20
#define LARGEST_DATAGRAM 65000
#define SOCKET_BUFFER (1 << 20)

static uint8_t memory[1 << 16], datagram[1 << 16];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / SECOND;
}

static void set_option(int fd, int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		err(EXIT_FAILURE, "setsockopt");
}

static void send_packets(int fd, const struct sockaddr_in *server, size_t payload)
{
	size_t size = BTH_SIZE + payload + ICRC_SIZE, count = LARGEST_DATAGRAM / size;

	set_option(fd, SOL_UDP, UDP_SEGMENT, (int)size);
	for (double start = now(); now() - start < SENDING_SECONDS;) {
		for (size_t i = 0; i < count; i++) {
			uint8_t *packet = datagram + i * size;

			memcpy(packet + BTH_SIZE, memory + i * payload, payload);
			icrc_store(icrc_add(0, packet, size - ICRC_SIZE),
				   packet + size - ICRC_SIZE);
		}
		if (sendto(fd, datagram, count * size, 0, (const void *)server, sizeof(*server)) <
		    0)
			err(EXIT_FAILURE, "sendto");
	}
}

/* Returns the bytes of payload. */
static size_t receive_datagram(int fd, size_t payload)
{
	ssize_t length = recv(fd, datagram, sizeof(datagram), MSG_DONTWAIT);
	size_t size = BTH_SIZE + payload + ICRC_SIZE, count = length > 0 ? length / size : 0;

	for (size_t i = 0; i < count; i++) {
		const uint8_t *packet = datagram + i * size;
		uint8_t expected[ICRC_SIZE];

		icrc_store(icrc_add(0, packet, size - ICRC_SIZE), expected);
		if (memcmp(expected, packet + size - ICRC_SIZE, ICRC_SIZE) != 0)
			errx(EXIT_FAILURE, "a packet is damaged");
		memcpy(memory + i * payload, packet + BTH_SIZE, payload);
	}
	return count * payload;
}

static void receive_packets(int fd, const struct sockaddr_in *address, size_t payload)
{
	double start = now();
	size_t bytes = 0;

	set_option(fd, SOL_UDP, UDP_GRO, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER);
	if (bind(fd, (const void *)address, sizeof(*address)))
		err(EXIT_FAILURE, "bind");
	fputs("listening\n", stderr);
	while (!receive_datagram(fd, payload)) {
		if (now() - start > PATIENCE_SECONDS)
			errx(EXIT_FAILURE, "nothing has arrived");
	}
	for (start = now(); now() - start < MEASURED_SECONDS;)
		bytes += receive_datagram(fd, payload);
	printf("%f\n", (double)bytes / (now() - start) / 1e9);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { AF_INET, htons(ROCE_UDP_PORT) };
	size_t payload = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (payload < 1024 || payload > PACKET_MAX_PAYLOAD ||
	    (argc > 2 && inet_pton(AF_INET, argv[2], &address.sin_addr) != 1))
		errx(EXIT_FAILURE, "usage: bench-udp PAYLOAD [SERVER], with 1024 to 4096 bytes");
	memset(memory, 0x55, sizeof(memory));
	if (argc > 2)
		send_packets(fd, &address, payload);
	else
		receive_packets(fd, &address, payload);
	return EXIT_SUCCESS;
}
