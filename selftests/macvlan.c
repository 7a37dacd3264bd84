// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A GID sends from, and receives at, the MAC address of its own network device. */
#include "exchange.h"
#include "harness.h"
#include "tool_pair.h"

#define RPING "rping -V -C 5 -S 20000 "

FIXTURE(macvlan) {
	struct endpoint local;
	struct peer peer;
};

FIXTURE_SETUP(macvlan)
{
	REQUIRE_EXTENDED();
	OPEN_IN_TWO_GUESTS();
	peer_network_up(MACVLAN, &self->peer);
	self->local.settings.network = MACVLAN;
}

FIXTURE_TEARDOWN(macvlan)
{
	endpoint_close(&self->local);
	peer_network_down(MACVLAN, &self->peer);
	peer_stop(&self->peer);
}

TEST_F(macvlan, carries_sends_writes_and_reads)
{
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, self->local.settings);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 100 * KIB));
}

TEST_F(macvlan, connects_through_rdma_cm_in_both_directions)
{
	const struct tool_spec server = { .command = RPING "-s" };
	const struct tool_spec local_client = { .command = RPING "-c -a 198.51.100.2" };
	const struct tool_spec peer_client = { .command = RPING "-c -a 198.51.100.1" };

	EXPECT_TRUE(tool_pair_succeeds(&self->peer, true, server, local_client));
	EXPECT_TRUE(tool_pair_succeeds(&self->peer, false, server, peer_client));
}

TEST_F(macvlan, follows_a_change_of_its_mac_address)
{
	shell("ip link set pod address 02:00:00:00:77:01");
	/*
	 * ib_core updates GIDs in order, so the new MAC address is in use once a later GID
	 * appears.
	 */
	shell("ip address add 198.51.100.101/32 dev pod");
	AWAIT(gid_index(self->local.context, network_gid(MACVLAN, 101)) >= 0);
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, self->local.settings);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 3 * PAGE));
}

TEST_F(macvlan, reaches_another_of_its_addresses)
{
	struct buffer source, sink;
	struct endpoint other;

	shell("ip address add 198.51.100.101/32 dev pod");
	endpoint_open(&other);
	other.address.gid = network_gid(MACVLAN, 101);
	AWAIT((other.gid_index = gid_index(other.context, other.address.gid)) >= 0);
	endpoint_configure(&self->local, self->local.settings);
	endpoint_pair(&self->local, &other, IBV_QPT_RC);
	source = buffer_new(self->local.pd, PAGE, 0, 0);
	sink = buffer_new(other.pd, PAGE, 0, ACCESS_ALL);
	buffer_fill(&source, 0, PAGE, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->local, IBV_WR_RDMA_WRITE, &source, &sink, PAGE));
	EXPECT_TRUE(buffer_holds(&sink, 0, PAGE, 1));
	endpoint_close(&other);
}
