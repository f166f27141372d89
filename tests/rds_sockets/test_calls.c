/* The socket calls, as Linux answers them, and as the offload family does. */
#include "rds_sockets/fixture.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <time.h>

#define MEBIBYTE (1 << 20)

static const char *const no_hosts[] = { "0.0.0.0", "255.255.255.255", "224.0.0.1" };

static int bind_to(int fd, struct sockaddr_in name)
{
	return bind(fd, (struct sockaddr *)&name, sizeof(name));
}

static int connect_to(int fd, struct sockaddr_in name)
{
	return connect(fd, (struct sockaddr *)&name, sizeof(name));
}

static void only_one_type_is_rds(void **state)
{
	int lowest = dup(STDERR_FILENO), pair[2];

	close(lowest);
	assert_fails(socket(AF_RDS, SOCK_DGRAM, 0), ESOCKTNOSUPPORT);
	assert_fails(socket(AF_RDS, SOCK_STREAM, 0), ESOCKTNOSUPPORT);
	assert_fails(socket(AF_RDS, SOCK_SEQPACKET, 1), ESOCKTNOSUPPORT);
	assert_fails(socketpair(AF_RDS, SOCK_SEQPACKET, 0, pair), EOPNOTSUPP);

	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	int flagged = socket(OFFLOAD, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);

	assert_int_equal(fd, lowest);
	assert_int_equal(fcntl(fd, F_GETFD), 0);
	assert_int_equal(fcntl(flagged, F_GETFD), FD_CLOEXEC);
	assert_fails(recv(flagged, NULL, 0, 0), EAGAIN);
	assert_int_equal(get_int(flagged, SOL_SOCKET, SO_TYPE), SOCK_DGRAM);
	/* The kernel may lack AF_ALG. Either way the answer is the kernel's. */
	assert_true(algorithm >= 0 ? get_int(algorithm, SOL_SOCKET, SO_TYPE) == SOCK_SEQPACKET &&
					     bind_to(algorithm, name_at(HERE, 0)) < 0 :
				     errno != ESOCKTNOSUPPORT);

	assert_int_equal(get_int(fd, SOL_SOCKET, SO_TYPE), SOCK_SEQPACKET);
	assert_int_equal(get_int(fd, SOL_SOCKET, SO_DOMAIN), AF_RDS);
	assert_int_equal(get_int(fd, SOL_SOCKET, SO_PROTOCOL), 0);
	assert_int_equal(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	assert_int_equal(get_int(fd, SOL_SOCKET, SO_SNDBUF), 212992);
	assert_int_equal(get_int(fd, SOL_SOCKET, SO_RCVBUF), 212992);
	assert_fails(listen(fd, 1), EOPNOTSUPP);
	assert_fails(accept(fd, NULL, NULL), EOPNOTSUPP);
	assert_fails(shutdown(fd, SHUT_RDWR), EOPNOTSUPP);
	assert_int_equal(events_of(fd), POLLOUT);
}

static void a_port_has_one_socket(void **state)
{
	int first = open_socket(AF_RDS, HERE), second = open_socket(OFFLOAD, HERE);
	struct sockaddr_in name = name_at(HERE, 4001), wrong = name, got;
	socklen_t length = sizeof(got);

	for (size_t i = 0; i < ARRAY_SIZE(no_hosts); i++)
		assert_fails(bind_to(first, name_of(no_hosts[i], 4001)), EINVAL);
	assert_fails(bind_to(first, name_at(SILENT, 4001)), EADDRNOTAVAIL);
	assert_fails(bind(first, (struct sockaddr *)&name, 8), EINVAL);
	wrong.sin_family = AF_RDS;
	assert_fails(bind_to(first, wrong), EINVAL);
	assert_fails(bind_to(first, name_at(HERE, 1)), EINVAL);
	assert_int_equal(getsockname(first, (struct sockaddr *)&got, &length), 0);
	assert_memory_equal(&got, &(struct sockaddr_in){ 0 }, length);

	assert_int_equal(bind_to(first, name), 0);
	assert_int_equal(getsockname(first, (struct sockaddr *)&got, &length), 0);
	assert_memory_equal(&got, &name, sizeof(name));
	assert_fails(bind_to(first, name_at(HERE, 4003)), EINVAL);
	set_int(second, SOL_SOCKET, SO_REUSEADDR, 1);
	assert_fails(bind_to(second, name), EADDRINUSE);
	close(first);
	assert_int_equal(bind_to(second, name), 0);
	assert_int_equal(bind_to(open_socket(AF_RDS, HERE), name_at(HERE, 2)), 0);
	assert_int_not_equal(open_end(AF_RDS, HERE).name.sin_port, 0);
}

static void connect_only_sets_a_default(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE),
		   c = open_end(AF_RDS, THERE);
	struct end unbound = { open_socket(AF_RDS, HERE) };
	struct sockaddr_in got;
	socklen_t length = sizeof(got);
	char text[8];

	assert_fails(send_to(unbound, b, "x", 1, 0), ENOTCONN);
	assert_fails(recv(unbound.fd, text, 1, MSG_DONTWAIT), EAGAIN);
	assert_int_equal(connect_to(unbound.fd, b.name), 0);
	assert_fails(send(unbound.fd, "x", 1, 0), ENOTCONN);
	assert_fails(send(a.fd, "x", 1, 0), ENOTCONN);
	assert_fails(getpeername(a.fd, (struct sockaddr *)&got, &length), ENOTCONN);
	for (size_t i = 0; i < ARRAY_SIZE(no_hosts); i++) {
		assert_fails(connect_to(a.fd, name_of(no_hosts[i], 1)), i ? EINVAL : EDESTADDRREQ);
		assert_fails(send_to(a, (struct end){ .name = name_of(no_hosts[i], 9) }, "x", 1, 0),
			     EINVAL);
	}
	assert_fails(connect_to(a.fd, (struct sockaddr_in){ AF_UNSPEC }), EAFNOSUPPORT);

	assert_int_equal(connect_to(a.fd, c.name), 0);
	assert_int_equal(connect_to(a.fd, b.name), 0);
	assert_int_equal(getpeername(a.fd, (struct sockaddr *)&got, &length), 0);
	assert_memory_equal(&got, &b.name, sizeof(got));
	assert_fails(write(a.fd, "one", 3), EOPNOTSUPP);
	assert_int_equal(send(a.fd, "one", 3, 0), 3);
	assert_int_equal(read(b.fd, text, sizeof(text)), 3);
	send_text(a, c, "two");
	expect_text(c.fd, "two");
	send_text(c, a, "three");
	assert_int_equal(recvfrom(a.fd, text, sizeof(text), 0, (struct sockaddr *)&got, &length),
			 5);
	assert_memory_equal(&got, &c.name, sizeof(got));
}

static void messages_keep_their_bounds(void **state)
{
	static const int refused[] = { MSG_NOSIGNAL, MSG_MORE, MSG_EOR, MSG_OOB };
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	char text[16];
	struct msghdr brief = { .msg_iov = &(struct iovec){ text, 4 }, .msg_iovlen = 1 };

	send_text(a, b, "");
	expect_text(b.fd, "");
	for (int i = 0; i < 3; i++)
		send_text(a, b, "0123456789");
	EVENTUALLY(unread_at(b) == 3);
	assert_int_equal(events_of(b.fd), POLLIN | POLLOUT);
	assert_int_equal(recv(b.fd, text, sizeof(text), MSG_PEEK), 10);
	assert_int_equal(recvmsg(b.fd, &brief, MSG_PEEK), 4);
	assert_int_equal(brief.msg_flags, MSG_TRUNC);
	assert_int_equal(recv(b.fd, NULL, 0, MSG_PEEK | MSG_TRUNC), 10);
	assert_int_equal(read(b.fd, text, 0), 0);
	assert_int_equal(recvmsg(b.fd, &brief, 0), 4);
	assert_int_equal(recv(b.fd, text, 4, MSG_TRUNC), 10);
	assert_int_equal(recv(b.fd, text, sizeof(text), MSG_WAITALL), 10);
	assert_int_equal(events_of(b.fd), POLLOUT);
	assert_int_equal(recv(b.fd, text, 1, MSG_OOB), 0);
	assert_fails(recv(b.fd, text, 1, MSG_ERRQUEUE), EAGAIN);
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_fails(send_to(a, b, "x", 1, refused[i]), EOPNOTSUPP);
}

static void vectors_and_batches(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	struct iovec pieces[] = { { "ab", 2 }, { NULL, 0 }, { "cd", 2 } };
	struct cmsghdr control = { CMSG_LEN(0), SOL_RDS, 99 };
	struct msghdr message = { &b.name, sizeof(b.name), pieces, 3, &control, sizeof(control) };
	struct mmsghdr out[3] = { { message }, { message }, { message } }, in[4];
	char text[4][8] = { "" };
	struct iovec rooms[4];

	assert_fails(sendmsg(a.fd, &message, 0), EINVAL);
	control.cmsg_level = 99;
	assert_int_equal(sendmsg(a.fd, &message, 0), 4);
	assert_int_equal(readv(b.fd, (struct iovec[]){ { text[0], 1 }, { text[1], 7 } }, 2), 4);
	assert_string_equal(text[1], "bcd");

	out[1].msg_hdr.msg_iovlen = 1;
	out[2].msg_hdr.msg_namelen = 3;
	assert_int_equal(sendmmsg(a.fd, out, 3, 0), 2);
	assert_int_equal(out[1].msg_len, 2);
	assert_fails(sendmmsg(a.fd, out + 2, 1, 0), EINVAL);
	for (int i = 0; i < 4; i++) {
		rooms[i] = (struct iovec){ text[i], sizeof(text[i]) };
		in[i] = (struct mmsghdr){ { .msg_iov = &rooms[i], .msg_iovlen = 1 } };
	}
	EVENTUALLY(unread_at(b) == 2);
	assert_int_equal(recvmmsg(b.fd, in, 4, MSG_WAITFORONE, NULL), 2);
	assert_string_equal(text[0], "abcd");
	assert_int_equal(in[1].msg_len, 2);
	assert_fails(recvmmsg(b.fd, in, 4, MSG_DONTWAIT, NULL), EAGAIN);
}

static void bad_pointers_lose_nothing(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);
	void *bad = map_pages(1, PROT_NONE);

	assert_fails(send_to(a, b, bad, 100, 0), EFAULT);
	assert_fails(sendto(a.fd, "x", 1, 0, bad, sizeof(b.name)), EFAULT);
	assert_fails(sendmsg(a.fd, bad, 0), EFAULT);
	assert_fails(sendmsg(a.fd, &(struct msghdr){ &b.name, sizeof(b.name), bad, 1 }, 0), EFAULT);
	assert_fails(setsockopt(a.fd, SOL_RDS, RDS_RECVERR, bad, sizeof(int)), EFAULT);
	assert_fails(getsockname(a.fd, bad, &(socklen_t){ 16 }), EFAULT);
	send_text(a, b, "kept");
	assert_fails(recv(b.fd, bad, 100, 0), EFAULT);
	expect_text(b.fd, "kept");
	assert_int_equal(drain(b.fd), 0);
}

static void sizes_up_to_the_buffer_and_a_mebibyte(void **state)
{
	static uint8_t out[MEBIBYTE + 1], in[MEBIBYTE];
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE);

	for (size_t i = 0; i < sizeof(out); i++)
		out[i] = i + i / 251;
	assert_fails(send_to(a, b, out, 106497, 0), EMSGSIZE);
	set_int(a.fd, SOL_SOCKET, SO_SNDBUF, 4096);
	assert_int_equal(get_int(a.fd, SOL_SOCKET, SO_SNDBUF), 8192);
	assert_fails(send_to(a, b, out, 4097, 0), EMSGSIZE);
	set_int(a.fd, SOL_SOCKET, SO_SNDBUFFORCE, 4 * MEBIBYTE);
	assert_fails(send_to(a, b, out, MEBIBYTE + 1, 0), EMSGSIZE);
	set_int(b.fd, SOL_SOCKET, SO_RCVBUF, 2048);
	for (size_t size = 1; size <= MEBIBYTE; size *= 2) {
		for (size_t length = size - 1; length <= MIN(size + 1, MEBIBYTE); length++) {
			const uint8_t *from = out + (length < MEBIBYTE);

			assert_int_equal(send_to(a, b, from, length, 0), length);
			assert_int_equal(recv(b.fd, in, sizeof(in), 0), length);
			assert_int_equal(memcmp(in, from, length), 0);
		}
	}
}

static void a_free_port_drops_and_port_zero_answers(void **state)
{
	struct end a = open_end(AF_RDS, HERE),
		   later = { open_socket(AF_RDS, THERE), name_at(THERE, 4002) };
	struct end other = open_end(AF_RDS, THERE), zero = { .name = name_at(THERE, 0) };
	uint64_t dropped = proc_number("stats", "recv_drop_no_sock");
	struct sockaddr_in from;
	char text[8];

	send_text(a, later, "lost");
	send_text(a, zero, "hello");
	assert_int_equal(recvfrom(a.fd, text, sizeof(text), 0, (struct sockaddr *)&from,
				  &(socklen_t){ sizeof(from) }),
			 0);
	assert_memory_equal(&from, &zero.name, sizeof(from));
	assert_int_equal(proc_number("stats", "recv_drop_no_sock"), dropped + !between_hosts());
	assert_int_equal(get_int(a.fd, SOL_SOCKET, SO_ERROR), 0);
	assert_int_equal(events_of(a.fd), POLLOUT);

	assert_int_equal(bind_to(later.fd, later.name), 0);
	send_text(a, later, "first");
	expect_text(later.fd, "first");
	send_text(a, a, "self");
	expect_text(a.fd, "self");

	/* The next socket on that port gets the next message. */
	close(later.fd);
	later.fd = open_socket(AF_RDS, THERE);
	assert_int_equal(bind_to(later.fd, later.name), 0);
	send_text(a, later, "second");
	expect_text(later.fd, "second");
	assert_int_equal(drain(other.fd), 0);
}

static void options_and_ioctls(void **state)
{
	struct end a = { open_socket(AF_RDS, HERE), name_at(HERE, 0) };
	int value = 1;

	assert_fails(ioctl(a.fd, FIONREAD, &value), ENOTTY);
	assert_fails(ioctl(a.fd, SIOCOUTQ, &value), ENOTTY);
	assert_int_equal(ioctl(a.fd, FIONBIO, &value), 0);
	assert_fails(recv(a.fd, &value, 1, 0), EAGAIN);
	assert_fails(ioctl(a.fd, SIOCRDSSETTOS, &value), ENOTTY);
	assert_int_equal(get_int(a.fd, SOL_RDS, SO_RDS_TRANSPORT), RDS_TRANS_NONE);
	assert_fails(setsockopt(a.fd, SOL_RDS, SO_RDS_TRANSPORT, &(int){ 9 }, sizeof(int)), EINVAL);
	assert_int_equal(bind(a.fd, NAME_OF(a)), 0);
	assert_int_equal(get_int(a.fd, SOL_RDS, SO_RDS_TRANSPORT), RDS_TRANS_IB);
	assert_fails(setsockopt(a.fd, SOL_RDS, SO_RDS_TRANSPORT, &(int){ 2 }, sizeof(int)),
		     EOPNOTSUPP);
	assert_int_equal(ioctl(a.fd, SIOCRDSSETTOS, &value), 0);
	assert_int_equal(ioctl(a.fd, SIOCRDSGETTOS, &value), 0);
	assert_int_equal(value, 0);
	set_int(a.fd, SOL_RDS, RDS_RECVERR, 5);
	assert_int_equal(get_int(a.fd, SOL_RDS, RDS_RECVERR), 1);
	assert_fails(getsockopt(a.fd, SOL_RDS, RDS_CONG_MONITOR, &value, &(socklen_t){ 4 }),
		     ENOPROTOOPT);
	assert_fails(setsockopt(a.fd, SOL_RDS, 99, &value, sizeof(value)), ENOPROTOOPT);
	assert_fails(setsockopt(a.fd, IPPROTO_IP, IP_TOS, &value, sizeof(value)), ENOPROTOOPT);
}

static void timeouts_and_timestamps(void **state)
{
	struct end a = open_end(AF_RDS, HERE), b = open_end(AF_RDS, THERE),
		   c = open_end(OFFLOAD, HERE);
	uint64_t start = clock_ms();
	long control[16];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };

	set_timeout(b.fd, SO_RCVTIMEO, 30);
	set_timeout(c.fd, SO_RCVTIMEO, 1);
	assert_fails(recv(b.fd, NULL, 0, 0), ETIMEDOUT);
	assert_true(clock_ms() - start >= 30);
	assert_fails(recv(c.fd, NULL, 0, 0), EAGAIN);

	set_timeout(b.fd, SO_RCVTIMEO, 0);
	set_int(b.fd, SOL_SOCKET, SO_TIMESTAMP, 1);
	send_text(a, b, "");
	send_text(a, b, "");
	assert_int_equal(recvmsg(b.fd, &message, 0), 0);

	struct timeval *stamp = control_of(&message, SOL_SOCKET, SCM_TIMESTAMP);

	assert_non_null(stamp);
	assert_in_range(stamp->tv_sec, time(NULL) - 60, time(NULL) + 1);
	message.msg_controllen = 20;
	assert_int_equal(recvmsg(b.fd, &message, 0), 0);
	assert_int_equal(message.msg_flags, MSG_CTRUNC);
}

static void info_options_list_sockets_and_counters(void **state)
{
	struct end a = open_end(AF_RDS, HERE);
	struct rds_info_counter counters[100];
	struct rds6_info_socket wide[2];
	struct rds_info_socket sockets[2];
	socklen_t length = 0;

	assert_fails(getsockopt(a.fd, SOL_RDS, RDS_INFO_SOCKETS, NULL, &length), ENOSPC);
	assert_int_equal(length, sizeof(sockets[0]));
	assert_int_equal(getsockopt(a.fd, SOL_RDS, RDS_INFO_SOCKETS, sockets, &length),
			 sizeof(sockets[0]));
	assert_int_equal(sockets[0].bound_addr, a.name.sin_addr.s_addr);
	assert_int_equal(sockets[0].bound_port, a.name.sin_port);
	assert_int_equal(sockets[0].sndbuf, 106496);
	length = sizeof(wide);
	assert_int_equal(getsockopt(a.fd, SOL_RDS, RDS6_INFO_SOCKETS, wide, &length),
			 sizeof(wide[0]));
	assert_int_equal(wide[0].bound_port, a.name.sin_port);

	send_text(a, a, "counted");
	length = sizeof(counters);
	assert_int_equal(getsockopt(a.fd, SOL_RDS, RDS_INFO_COUNTERS, counters, &length),
			 sizeof(counters[0]));
	assert_string_equal((char *)counters[0].name, "send_queued");
	assert_int_equal(counters[0].value, proc_number("stats", "send_queued"));
	assert_true(counters[0].value > 0);
}

static struct sockaddr_in6 bind_ipv6(int fd, const char *address)
{
	struct sockaddr_in6 name = { AF_INET6 };

	inet_pton(AF_INET6, address, &name.sin6_addr);
	assert_return_code(bind(fd, (struct sockaddr *)&name, sizeof(name)), errno);
	assert_int_equal(getsockname(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }),
			 0);
	return name;
}

static void ipv6_stays_apart_from_ipv4(void **state)
{
	int a = open_socket(AF_RDS, HERE), b = open_socket(AF_RDS, THERE);
	struct sockaddr_in6 any = { AF_INET6 }, from, to, got;
	struct end old = open_end(AF_RDS, HERE);

	assert_fails(bind(a, (struct sockaddr *)&any, sizeof(any)), EINVAL);
	assert_fails(connect(a, (struct sockaddr *)&any, sizeof(any)), EPROTOTYPE);
	from = bind_ipv6(a, between_hosts() ? "2001:db8::1" : "::1");
	to = bind_ipv6(b, between_hosts() ? "2001:db8::2" : "::1");
	assert_int_equal(sendto(a, "six", 3, 0, (struct sockaddr *)&to, sizeof(to)), 3);
	assert_int_equal(recvfrom(b, NULL, 0, MSG_TRUNC, (struct sockaddr *)&got,
				  &(socklen_t){ sizeof(got) }),
			 3);
	assert_memory_equal(&got, &from, sizeof(got));
	assert_fails(sendto(a, "x", 1, 0, NAME_OF(old)), EOPNOTSUPP);
	assert_fails(sendto(old.fd, "x", 1, 0, (struct sockaddr *)&to, sizeof(to)), EOPNOTSUPP);
}

static void offload_sockets_work_as_udp_ones_do(void **state)
{
	struct end a = open_end(OFFLOAD, HERE), b = open_end(OFFLOAD, THERE),
		   c = open_end(AF_RDS, THERE);
	int bytes;

	assert_int_equal(get_int(a.fd, SOL_SOCKET, SO_DOMAIN), OFFLOAD);
	assert_int_equal(connect_to(a.fd, b.name), 0);
	assert_int_equal(write(a.fd, "written", 7), 7);
	assert_int_equal(writev(a.fd, (struct iovec[]){ { "a", 1 }, { "b", 1 } }, 2), 2);
	await_events(b.fd, POLLIN);
	assert_int_equal(ioctl(b.fd, FIONREAD, &bytes), 0);
	assert_int_equal(bytes, 7);
	expect_text(b.fd, "written");
	expect_text(b.fd, "ab");
	assert_int_equal(send_to(a, c, "mixed", 5, MSG_NOSIGNAL), 5);
	expect_text(c.fd, "mixed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RDS_TEST(only_one_type_is_rds),
		RDS_TEST(a_port_has_one_socket),
		RDS_TEST(connect_only_sets_a_default),
		RDS_TEST(messages_keep_their_bounds),
		RDS_TEST(vectors_and_batches),
		RDS_TEST(bad_pointers_lose_nothing),
		RDS_TEST(sizes_up_to_the_buffer_and_a_mebibyte),
		RDS_TEST(a_free_port_drops_and_port_zero_answers),
		RDS_TEST(options_and_ioctls),
		RDS_TEST(timeouts_and_timestamps),
		RDS_TEST(info_options_list_sockets_and_counters),
		RDS_TEST(ipv6_stays_apart_from_ipv4),
		RDS_TEST(offload_sockets_work_as_udp_ones_do),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
