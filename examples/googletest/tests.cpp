// Every test listens on the same port, and yet they can run at once: each has a fabric of its own.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>
#include <verbatim/verbatim.h>

class Server : public testing::Test {
protected:
	rdma_cm_id *listener = nullptr;

	void SetUp() override
	{
		sockaddr_in address = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) }, {} };

		ASSERT_EQ(rdma_create_id(nullptr, &listener, nullptr, RDMA_PS_TCP), 0);
		ASSERT_EQ(rdma_bind_addr(listener, reinterpret_cast<sockaddr *>(&address)), 0);
		ASSERT_EQ(rdma_listen(listener, 1), 0);
	}

	void TearDown() override
	{
		if (listener)
			rdma_destroy_id(listener);
	}
};

TEST_F(Server, HasAnActivePort)
{
	ibv_port_attr port;

	ASSERT_EQ(ibv_query_port(listener->verbs, listener->port_num, &port), 0);
	EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
}

TEST_F(Server, RunsOutOfProtectionDomains)
{
	int rule = verbatim_add_rule("fail verb=ibv_alloc_pd errno=ENOMEM");

	ASSERT_GT(rule, 0) << verbatim_last_error();
	EXPECT_EQ(ibv_alloc_pd(listener->verbs), nullptr);
	EXPECT_EQ(errno, ENOMEM);
	EXPECT_EQ(verbatim_remove_rule(rule), 0);
}
