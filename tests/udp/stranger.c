#include "stranger.h"

#include "verbs/fixture.h"
#include "wire/ip_address.h"
#include "wire/replay.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

union ibv_gid gid_of(const char *address)
{
	union ibv_gid gid;

	if (inet_pton(AF_INET6, address, &gid) != 1)
		gid = gid_of_ipv4(inet_addr(address));
	return gid;
}

int gid_index_of(const char *address)
{
	struct ibv_context *context = open_device(0);
	union ibv_gid wanted = gid_of(address), gid;
	int index = -1;

	do
		assert_int_equal(ibv_query_gid(context, 1, ++index, &gid), 0);
	while (!gid_equal(&gid, &wanted));
	assert_int_equal(ibv_close_device(context), 0);
	return index;
}

uint64_t counter(const char *name)
{
	char path[128], text[32] = "";

	snprintf(path, sizeof(path), "/sys/class/infiniband/verbatim0/ports/1/hw_counters/%s",
		 name);

	int fd = open(path, O_RDONLY);

	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	return strtoull(text, NULL, 10);
}

void await_counter(const char *name, uint64_t least)
{
	for (int waited = 0; counter(name) < least; waited++) {
		if (waited == FIXTURE_PATIENCE_SECONDS * 1000)
			fail_msg("%s is %lu, and not %lu", name, counter(name), least);
		usleep(1000);
	}
}

static void set_option(int fd, int level, int name, int value)
{
	assert_int_equal(setsockopt(fd, level, name, &value, sizeof(value)), 0);
}

int far_socket(int family, int type, int protocol)
{
	int home = open("/proc/thread-self/ns/net", O_RDONLY), fd;

	assert_int_equal(setns(FAR_HOST_FD, CLONE_NEWNET), 0);
	fd = socket(family, type, protocol);
	assert_int_equal(setns(home, CLONE_NEWNET), 0);
	close(home);
	assert_true(fd >= 0);
	return fd;
}

struct stranger stranger_open(const char *far, const char *near)
{
	struct stranger stranger = { .flow = { gid_of(far), gid_of(near), ROCE_UDP_PORT } };
	union ip_sockaddr address = gid_to_sockaddr(&stranger.flow.source, ROCE_UDP_PORT);

	stranger.fd = far_socket(address.any.sa_family, SOCK_DGRAM, 0);
	assert_int_equal(bind(stranger.fd, &address.any, sizeof(address)), 0);
	if (address.any.sa_family == AF_INET) {
		set_option(stranger.fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
		set_option(stranger.fd, SOL_IP, IP_RECVTOS, 1);
	} else {
		set_option(stranger.fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
		set_option(stranger.fd, SOL_UDP, UDP_NO_CHECK6_TX, 1);
	}
	return stranger;
}

struct stranger stranger_beside(const struct stranger *stranger)
{
	struct stranger other = *stranger;
	union ip_sockaddr address = gid_to_sockaddr(&other.flow.source, ++other.flow.source_port);

	other.fd = far_socket(address.any.sa_family, SOCK_DGRAM, 0);
	assert_int_equal(bind(other.fd, &address.any, sizeof(address)), 0);
	return other;
}

void stranger_close(const struct stranger *stranger)
{
	close(stranger->fd);
}

struct bytes encode(struct packet_header header, uint8_t filler)
{
	struct bytes bytes = { 0 };

	bytes.size = packet_encode(&header, &(struct packet_marks){ .pkey = 0xffff }, bytes.at);
	assert_true(bytes.size);
	memset(bytes.at + bytes.size, filler, header.length);
	bytes.size += header.length + packet_padding(header.length);
	return bytes;
}

void seal(const struct stranger *stranger, struct bytes *bytes)
{
	icrc_seal(&stranger->flow, 0, bytes->at, bytes->size);
	bytes->size += ICRC_SIZE;
}

void send_bytes(const struct stranger *stranger, const struct bytes *bytes)
{
	union ip_sockaddr to = gid_to_sockaddr(&stranger->flow.destination, ROCE_UDP_PORT);

	assert_int_equal(sendto(stranger->fd, bytes->at, bytes->size, 0, &to.any, sizeof(to)),
			 bytes->size);
}

void say(const struct stranger *stranger, struct packet_header header, uint8_t filler)
{
	struct bytes bytes = encode(header, filler);

	seal(stranger, &bytes);
	send_bytes(stranger, &bytes);
}

void mark_congestion(const struct stranger *stranger)
{
	if (gid_is_ipv4(&stranger->flow.source))
		set_option(stranger->fd, SOL_IP, IP_TOS, IPTOS_ECN_CE);
	else
		set_option(stranger->fd, SOL_IPV6, IPV6_TCLASS, IPTOS_ECN_CE);
}

const struct heard *hear(const struct stranger *stranger)
{
	static struct icrc_solver solver;
	static struct heard heard;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec room = { heard.bytes.at, sizeof(heard.bytes.at) };
	union ip_sockaddr from;
	struct msghdr message = { &from, sizeof(from), &room, 1, control, sizeof(control) };
	uint16_t id = 0;

	assert_true(is_readable(stranger->fd, FIXTURE_PATIENCE_SECONDS * 1000));
	heard.bytes.size = recvmsg(stranger->fd, &message, 0);
	heard.traffic_class = *CMSG_DATA((struct cmsghdr *)control);
	heard.source_port = ntohs(from.ipv4.sin_port);

	struct icrc_flow flow = { stranger->flow.destination, stranger->flow.source,
				  heard.source_port };

	assert_true(icrc_fits(heard.bytes.size));
	assert_true(icrc_verify(&solver, &flow, &id, heard.bytes.at, heard.bytes.size));
	assert_false(heard.bytes.at[REPLAY_FLAGS_BYTE] & REPLAY_FRAME);
	heard.verdict = packet_decode(heard.bytes.at, heard.bytes.size - ICRC_SIZE, &heard.packet);
	assert_in_range(heard.verdict, PACKET_VALID, PACKET_IS_CNP);
	return &heard;
}
