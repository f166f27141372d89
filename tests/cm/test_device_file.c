/* Commands written by hand: those that only some releases of librdmacm send, and broken ones. */
#include "verbs/fixture.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <string.h>
#include <unistd.h>

#define COOKIE 0x1122334455667788
#define ADDR_RESOLVED 0
#define MULTICAST_JOIN 12
#define USER 18
#define WRITE_CM_EVENT 24

static int channel;
static uint32_t id;

/* Returns the errno. */
static int run(uint32_t number, const void *body, size_t length, size_t reply_size)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint8_t body[512];
	} command = { { number, length, reply_size } };

	memcpy(command.body, body, length);
	return write(channel, &command, sizeof(command.header) + length) < 0 ? errno : 0;
}

#define RUN(number, reply_size, ...) run(number, &(__VA_ARGS__), sizeof(__VA_ARGS__), reply_size)

static int open_id(void **state)
{
	channel = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
	return RUN(RDMA_USER_CM_CMD_CREATE_ID, sizeof(id),
		   (struct rdma_ucm_create_id){ COOKIE, (uintptr_t)&id, RDMA_PS_UDP });
}

static int close_channel(void **state)
{
	return close(channel);
}

static struct rdma_ucm_event_resp next_event(void)
{
	struct rdma_ucm_event_resp event;

	assert_int_equal(RUN(RDMA_USER_CM_CMD_GET_EVENT, sizeof(event),
			     (struct rdma_ucm_get_event){ (uintptr_t)&event }),
			 0);
	return event;
}

static struct sockaddr_in6 ipv4(const char *ip, unsigned port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { inet_addr(ip) } };
	struct sockaddr_in6 padded = { 0 };

	memcpy(&padded, &address, sizeof(address));
	return padded;
}

static void the_older_address_commands_work(void **state)
{
	struct rdma_ucm_bind_ip bind = { .addr = ipv4("127.0.0.1", 5), .id = id };
	struct rdma_ucm_resolve_ip resolve = { .dst_addr = ipv4("127.0.0.1", 6), .id = id };
	struct rdma_ucm_query_route_resp route;
	uint32_t group;

	assert_int_equal(RUN(RDMA_USER_CM_CMD_BIND_IP, 0, bind), 0);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_RESOLVE_IP, 0, resolve), 0);
	assert_int_equal(next_event().event, ADDR_RESOLVED);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_JOIN_IP_MCAST, sizeof(group),
			     (struct rdma_ucm_join_ip_mcast){ (uintptr_t)&group, 1,
							      ipv4("239.0.0.1", 0), id }),
			 0);
	assert_int_equal(next_event().event, MULTICAST_JOIN);
	assert_int_equal(
		RUN(RDMA_USER_CM_CMD_RESOLVE_ROUTE, 0, (struct rdma_ucm_resolve_route){ id }), 0);

	assert_int_equal(RUN(RDMA_USER_CM_CMD_QUERY_ROUTE, sizeof(route),
			     (struct rdma_ucm_query){ (uintptr_t)&route, id }),
			 0);
	assert_memory_equal(&route.src_addr, &bind.addr, sizeof(bind.addr));
	assert_memory_equal(&route.dst_addr, &resolve.dst_addr, sizeof(resolve.dst_addr));
	assert_true(route.node_guid && route.num_paths == 1 && route.ibdev_index == UINT32_MAX);
	assert_int_equal(route.ib_route[0].mtu, IBV_MTU_4096);
}

static void a_program_can_post_its_own_event(void **state)
{
	uint32_t command[] = { id, 0, USER, 42, 0xaaaa, 0xbbbb };
	struct rdma_ucm_event_resp event;

	assert_int_equal(RUN(WRITE_CM_EVENT, 0, command), 0);
	event = next_event();
	assert_true(event.uid == COOKIE && event.event == USER && event.status == 42);
	assert_memory_equal(&event.param, &command[4], 8);
	command[2] = ADDR_RESOLVED;
	assert_int_equal(RUN(WRITE_CM_EVENT, 0, command), EINVAL);
}

static void a_reply_stays_within_its_room(void **state)
{
	uint8_t reply[16];

	memset(reply, 0xee, sizeof(reply));
	assert_int_equal(
		RUN(RDMA_USER_CM_CMD_QUERY, 8, (struct rdma_ucm_query){ (uintptr_t)reply, id }), 0);
	assert_true(reply[7] == 0 && reply[8] == 0xee);
}

static void broken_commands_are_refused(void **state)
{
	struct rdma_ucm_cmd_hdr cut_short = { RDMA_USER_CM_CMD_LISTEN, .in = 8 };
	struct rdma_ucm_event_resp event;

	assert_int_equal(write(channel, &cut_short, sizeof(cut_short)), -1);
	assert_int_equal(errno, EINVAL);
	assert_int_equal(write(channel, &cut_short, 1), -1);
	assert_int_equal(errno, EINVAL);
	assert_int_equal(RUN(1000, 0, id), ENOSYS);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_GET_OPTION, 0, id), ENOSYS);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_LISTEN, 0, (struct rdma_ucm_listen){ id + 1 }),
			 ENOENT);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_QUERY, 8, (struct rdma_ucm_query){ 0, id }), EFAULT);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_BIND, 0,
			     (struct rdma_ucm_bind){ id, 2, .addr.ss_family = AF_INET }),
			 EINVAL);
	assert_int_equal(
		RUN(RDMA_USER_CM_CMD_MIGRATE_ID, 0, (struct rdma_ucm_migrate_id){ 0, id, -1 }),
		EINVAL);
	assert_int_equal(RUN(RDMA_USER_CM_CMD_GET_EVENT, sizeof(event),
			     (struct rdma_ucm_get_event){ (uintptr_t)&event }),
			 EAGAIN);
}

#define scenario(test) cmocka_unit_test_setup_teardown(test, open_id, close_channel)

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(the_older_address_commands_work),
		scenario(a_program_can_post_its_own_event),
		scenario(a_reply_stays_within_its_room),
		scenario(broken_commands_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
