#include "cli/probe.h"

#include "cli/cli.h"
#include "host/system.h"
#include "wire/mad.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define ATTEMPT_TIME (500 * MILLISECOND)
#define MANAGER_ATTEMPTS 3

union datagram {
	uint8_t bytes[PACKET_MAX_PAYLOAD + ROCE_OVERHEAD];
	struct echo echo;
};

/* It reports every ICMP error, never fragments, and ignores what it has learnt of the path. */
static int open_socket(sa_family_t family)
{
	static const int on = 1, probing = IP_PMTUDISC_PROBE;
	int fd = socket(family, SOCK_DGRAM, 0);

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_IP, IP_RECVERR, &on, sizeof(on));
	setsockopt(fd, SOL_IP, IP_MTU_DISCOVER, &probing, sizeof(probing));
	if (family == AF_INET6) {
		setsockopt(fd, SOL_IPV6, IPV6_RECVERR, &on, sizeof(on));
		setsockopt(fd, SOL_IPV6, IPV6_MTU_DISCOVER, &probing, sizeof(probing));
	}
	return fd;
}

int probe_open(struct probe *probe, const struct sockaddr *host, socklen_t size)
{
	*probe = (struct probe){ .fd = open_socket(host->sa_family),
				 .number = (uint32_t)host_now() };
	memcpy(&probe->destination, host, size);
	if (probe->fd < 0 || connect(probe->fd, host, size) ||
	    getsockname(probe->fd, &probe->source.any, &size))
		return errno;
	gid_from_sockaddr(host, &probe->flow.destination);
	gid_from_sockaddr(&probe->source.any, &probe->flow.source);
	probe->flow.source_port = ntohs(probe->source.ipv4.sin_port);
	return 0;
}

/* Returns its size, or -1 with errno. */
static ssize_t await_datagram(int fd, union datagram *datagram, uint64_t deadline)
{
	uint64_t time = host_now();

	if (time < deadline &&
	    poll(&(struct pollfd){ fd, POLLIN }, 1, (int)((deadline - time) / MILLISECOND)))
		return recv(fd, datagram, sizeof(*datagram), MSG_DONTWAIT);
	errno = ETIMEDOUT;
	return -1;
}

static size_t echo_size(const struct probe *probe, unsigned mtu)
{
	size_t ip_size =
		gid_is_ipv4(&probe->flow.source) ? sizeof(struct iphdr) : sizeof(struct ip6_hdr);

	return mtu ? mtu + ROCE_OVERHEAD - ip_size - sizeof(struct udphdr) : sizeof(struct echo);
}

static int send_echo(struct probe *probe, size_t size)
{
	union datagram request = { 0 };

	/* Errors that earlier packets met are not this one's. */
	while (recv(probe->fd, NULL, 0, MSG_ERRQUEUE) >= 0)
		;
	request.echo.header.kind = htobe32(CONTROL_ECHO_REQUEST);
	request.echo.header.number = ++probe->number;
	return send(probe->fd, &request, size, 0) < 0 ? errno : 0;
}

static int echo_once(struct probe *probe, size_t size, struct echo *reply)
{
	uint64_t start = host_now();
	union datagram answer;
	int error = send_echo(probe, size);

	while (!error) {
		ssize_t length = await_datagram(probe->fd, &answer, start + ATTEMPT_TIME);

		if (length < 0)
			return errno == EAGAIN ? ETIMEDOUT : errno;
		if ((size_t)length == size &&
		    answer.echo.header.kind == htobe32(CONTROL_ECHO_REPLY) &&
		    answer.echo.header.number == probe->number) {
			*reply = answer.echo;
			probe->round_trip = host_now() - start;
			break;
		}
	}
	return error;
}

int probe_echo(struct probe *probe, unsigned mtu, int attempts, struct echo *reply)
{
	int error = ETIMEDOUT;

	while (error == ETIMEDOUT && attempts--)
		error = echo_once(probe, echo_size(probe, mtu), reply);
	return error;
}

unsigned probe_port_mtu(struct probe *probe)
{
	unsigned mtu = PACKET_MAX_PAYLOAD;

	while (mtu > 1 && send_echo(probe, echo_size(probe, mtu)) == EMSGSIZE)
		mtu /= 2;
	return mtu;
}

static int ask_once(int fd, const struct probe *probe)
{
	struct cm_message message = { .kind = CM_SIDR_REQ,
				      .local_id = probe->number,
				      .pkey = UINT16_MAX };
	struct icrc_flow flow = { probe->flow.source, probe->flow.destination, ROCE_UDP_PORT };
	uint64_t deadline = host_now() + ATTEMPT_TIME;
	union datagram answer;
	uint8_t mad[MAD_SIZE];
	ssize_t length;

	cm_encode(&message, mad);
	if (sendto(fd, mad_seal(&flow, mad).bytes, sizeof(struct mad_packet), 0,
		   &probe->destination.any, sizeof(probe->destination)) < 0)
		return errno;
	while ((length = await_datagram(fd, &answer, deadline)) >= 0) {
		if (length == sizeof(struct mad_packet) &&
		    cm_decode(answer.bytes + MAD_OFFSET, MAD_SIZE, &message) &&
		    message.kind == CM_SIDR_REP && message.remote_id == probe->number)
			return 0;
	}
	return errno;
}

int probe_ask_manager(const struct probe *probe)
{
	union ip_sockaddr address = probe->source;
	int fd = open_socket(address.any.sa_family), error = ETIMEDOUT;

	if (fd < 0)
		return errno;
	address.ipv4.sin_port = htons(ROCE_UDP_PORT);
	/* The answer has no UDP checksum. */
	setsockopt(fd, SOL_UDP, UDP_NO_CHECK6_RX, &(int){ 1 }, sizeof(int));
	if (bind(fd, &address.any, sizeof(address)))
		error = errno;
	for (int i = 0; i < MANAGER_ATTEMPTS && error == ETIMEDOUT; i++)
		error = ask_once(fd, probe);
	close(fd);
	return error;
}
