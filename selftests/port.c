// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The port follows its network interface. */
#include <arpa/inet.h>

#include "harness.h"

/* This address is reserved for documentation (RFC 5737), and only this guest gets it. */
#define EXTRA_ADDRESS "198.51.100.7"

/* The bytes that ib_core reserves for the IP, UDP and transport headers and the ICRC. */
#define HEADROOM 96

LOOPBACK_FIXTURE(port, )

static struct ibv_port_attr port_attr(struct ibv_context *context)
{
	struct ibv_port_attr attr;

	CHECK(!ibv_query_port(context, PORT, &attr));
	return attr;
}

/* Waits for the next port event, and skips the IBV_EVENT_GID_CHANGE events in between. */
static struct ibv_async_event await_port_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	do {
		event = await_async_event(context);
	} while (event.event_type == IBV_EVENT_GID_CHANGE);
	CHECK(event.element.port_num == PORT);
	return event;
}

TEST_F(port, new_ipv4_address_adds_a_gid_that_carries_traffic)
{
	struct in_addr address = { inet_addr(EXTRA_ADDRESS) };
	struct endpoint *local = &self->local;

	ASSERT_EQ(-1, gid_index_of(local->context, address));
	shell("ip address add " EXTRA_ADDRESS "/32 dev %s", lab_env("NETDEV"));
	EXPECT_EQ(IBV_EVENT_GID_CHANGE, await_async_event(local->context).event_type);
	AWAIT((local->gid_index = gid_index_of(local->context, address)) >= 0);

	EXPECT_EQ(0, ibv_query_gid(local->context, PORT, local->gid_index, &local->address.gid));
	endpoint_loop_back(local);
	EXPECT_TRUE(loopback_write_works(local, 3 * PAGE));
	endpoint_destroy_qp(local);

	shell("ip address del " EXTRA_ADDRESS "/32 dev %s", lab_env("NETDEV"));
	AWAIT(gid_index_of(local->context, address) < 0);
}

TEST_F(port, mtu_follows_the_interface)
{
	uint64_t mtu = read_number("/sys/class/net/%s/mtu", lab_env("NETDEV"));
	size_t path_mtu = endpoint_mtu(&self->local);
	uint64_t packets;

	shell("ip link set %s mtu 1500", lab_env("NETDEV"));
	EXPECT_EQ(1024, endpoint_mtu(&self->local));
	endpoint_loop_back(&self->local);
	packets = port_traffic().tx_packets;
	EXPECT_TRUE(loopback_write_works(&self->local, 100 * KIB));
	EXPECT_GE(port_traffic().tx_packets - packets, 100);

	shell("ip link set %s mtu %lu", lab_env("NETDEV"), mtu);
	EXPECT_EQ(path_mtu, endpoint_mtu(&self->local));
}

TEST_F(port, active_mtu_is_the_largest_that_leaves_room_for_the_headers)
{
	uint64_t mtu = read_number("/sys/class/net/%s/mtu", lab_env("NETDEV"));

	for (size_t path_mtu = 4096; path_mtu > 256; path_mtu /= 2) {
		shell("ip link set %s mtu %zu", lab_env("NETDEV"), path_mtu + HEADROOM);
		EXPECT_EQ(path_mtu, endpoint_mtu(&self->local));
		shell("ip link set %s mtu %zu", lab_env("NETDEV"), path_mtu + HEADROOM - 1);
		EXPECT_EQ(path_mtu / 2, endpoint_mtu(&self->local));
	}
	shell("ip link set %s mtu %lu", lab_env("NETDEV"), mtu);
	/* An MTU below 1280 has disabled IPv6 on the interface, and discarded its settings. */
	shell("sysctl net.ipv6.conf.%s.keep_addr_on_down=1", lab_env("NETDEV"));
	shell("ip address replace %s/64 dev %s nodad", network_address(IPV6, this_guest()).text,
	      lab_env("NETDEV"));
}

TEST_F(port, link_down_and_up_give_events)
{
	struct ibv_context *context = self->local.context;
	struct endpoint again;

	endpoint_destroy_qp(&self->local);
	shell("ip link set %s down", lab_env("NETDEV"));
	EXPECT_EQ(IBV_EVENT_PORT_ERR, await_port_event(context).event_type);
	EXPECT_EQ(IBV_PORT_DOWN, port_attr(context).state);

	shell("ip link set %s up", lab_env("NETDEV"));
	EXPECT_EQ(IBV_EVENT_PORT_ACTIVE, await_port_event(context).event_type);
	EXPECT_EQ(IBV_PORT_ACTIVE, port_attr(context).state);

	endpoint_open(&again);
	endpoint_loop_back(&again);
	EXPECT_TRUE(loopback_write_works(&again, 3 * PAGE));
	endpoint_close(&again);
}

TEST_F(port, that_is_down_carries_nothing)
{
	struct buffer source = buffer_new(self->local.pd, PAGE, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, PAGE, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, PAGE);
	enum ibv_wc_status status;

	buffer_fill(&source, 0, PAGE, 1);
	shell("ip link set %s down", lab_env("NETDEV"));
	status = post_and_wait(&self->local, make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0));
	shell("ip link set %s up", lab_env("NETDEV"));
	ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR, status);
	EXPECT_TRUE(buffer_untouched(&sink));
}

TEST_F(port, that_is_up_again_carries_the_connections_that_it_had)
{
	shell("ip link set %s down", lab_env("NETDEV"));
	shell("ip link set %s up", lab_env("NETDEV"));
	EXPECT_TRUE(loopback_write_works(&self->local, 3 * PAGE));
}
