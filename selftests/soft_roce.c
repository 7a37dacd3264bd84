// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The adapter in guest 1 works with Soft-RoCE in guest 2, whichever takes the lead. */
#include "duet.h"
#include "exchange.h"
#include "frame.h"
#include "harness.h"
#include "tool.h"

#define ROUNDS "20"

#define REQUIRE_SOFT_ROCE()							\
	do {									\
		REQUIRE_EXTENDED();						\
		OPEN_IN_TWO_GUESTS();						\
		if (!peer_is_soft_roce(&self->peer))				\
			SKIP(return, "needs --driver ferrule,rxe");		\
	} while (0)

/* The datagrams that the peer's IP stack has handed to Soft-RoCE, the only user of UDP there. */
static uint64_t offered(struct peer *peer, enum network network)
{
	return atoll(peer_shell(peer, network == IPV6 ?
				"awk '/^Udp6InDatagrams/ { print $2 }' /proc/net/snmp6" :
				"awk '/^Udp: [0-9]/ { print $2 }' /proc/net/snmp"));
}

/*
 * Soft-RoCE has no counter for CRC errors, but it counts a packet as received
 * only once the CRC is found right. The two counts are of one moment if the
 * first stands still.
 */
static uint64_t rejected(struct peer *peer, enum network network)
{
	uint64_t count, accepted;

	do {
		count = offered(peer, network);
		accepted = peer_counter(peer, "rcvd_pkts");
	} while (count != offered(peer, network));
	return count - accepted;
}

FIXTURE(tools) {
	struct endpoint local;
	struct peer peer;
};

FIXTURE_VARIANT(tools) {
	enum network network;
	int server;
};

FIXTURE_VARIANT_ADD(tools, ipv4_client) { IPV4, 2 };
FIXTURE_VARIANT_ADD(tools, ipv4_server) { IPV4, 1 };
FIXTURE_VARIANT_ADD(tools, ipv6_client) { IPV6, 2 };
FIXTURE_VARIANT_ADD(tools, ipv6_server) { IPV6, 1 };

FIXTURE_SETUP(tools)
{
	REQUIRE_SOFT_ROCE();
}

FIXTURE_TEARDOWN(tools)
{
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

static void run_undamaged(struct __test_metadata *_metadata, struct peer *peer, int server,
			  const char *serve, const char *call, const char *summary)
{
	uint64_t damaged = port_counter("crc_errors"), malformed = port_counter("malformed_frames");

	EXPECT_TRUE(duet_passes(peer, server == 2, (struct part){ serve, NULL },
				(struct part){ call, summary }));
	EXPECT_EQ(damaged, port_counter("crc_errors"));
	EXPECT_EQ(malformed, port_counter("malformed_frames"));
}

/* For tools that make the adapter send to Soft-RoCE, on @network. */
static void run_tools(struct __test_metadata *_metadata, struct peer *peer, enum network network,
		      int server, const char *serve, const char *call, const char *summary)
{
	uint64_t datagrams = offered(peer, network);

	run_undamaged(_metadata, peer, server, serve, call, summary);
	EXPECT_GT(offered(peer, network), datagrams);
}

static void run_rping(struct __test_metadata *_metadata, struct peer *peer, enum network network,
		      int server)
{
	struct address_text address = network_address(network, server);
	const char *rping = "rping -V -C " ROUNDS " -S 20000 -a";
	char serve[NOTE_MAX], call[NOTE_MAX];

	snprintf(serve, sizeof(serve), "%s %s -s", rping, address.text);
	snprintf(call, sizeof(call), "%s %s -c", rping, address.text);
	run_tools(_metadata, peer, network, server, serve, call, "^");
}

TEST_F(tools, rping)
{
	run_rping(_metadata, &self->peer, variant->network, variant->server);
}

/* These tools meet over TCP, and the option that ends @command takes a GID's index. */
#define TOOL(name, command, summary)						\
	TEST_F(tools, name)							\
	{									\
		char serve[NOTE_MAX / 2], call[NOTE_MAX];			\
										\
		snprintf(serve, sizeof(serve), command " $FERRULE_GID%s",	\
			 variant->network == IPV6 ? "6" : "");			\
		snprintf(call, sizeof(call), "%s guest%d", serve, variant->server); \
		run_tools(_metadata, &self->peer, variant->network, variant->server, \
			  serve, call, summary);				\
	}

#define PINGPONG(name, options)							\
	TOOL(name, "ibv_" #name " -d $FERRULE_DEV -c -r 32 -n " ROUNDS " " options " -g", \
	     "^" ROUNDS " iters in")

#define PERFTEST(name, size)							\
	TOOL(name, #name " -F -d $FERRULE_DEV -n " ROUNDS " -s " #size " -x",	\
	     "^ " #size " +" ROUNDS " +[0-9]+\\.[0-9]+")

PINGPONG(rc_pingpong, "-s 20000")
PINGPONG(ud_pingpong, "-s 1000")
PINGPONG(uc_pingpong, "-s 20000")
PINGPONG(srq_pingpong, "-s 20000 -q 4")
PERFTEST(ib_send_bw, 20000)
PERFTEST(ib_write_bw, 20000)
PERFTEST(ib_read_bw, 20000)
PERFTEST(ib_atomic_bw, 8)
PERFTEST(ib_send_lat, 20000)
PERFTEST(ib_write_lat, 20000)
PERFTEST(ib_read_lat, 20000)
PERFTEST(ib_atomic_lat, 8)

#define DATAGRAMS " -C " ROUNDS " -S 1000"

TEST_F(tools, udaddy)
{
	struct address_text address = network_address(variant->network, variant->server);
	char serve[NOTE_MAX], call[NOTE_MAX];

	snprintf(serve, sizeof(serve), "udaddy" DATAGRAMS " -b %s", address.text);
	snprintf(call, sizeof(call), "udaddy" DATAGRAMS " -s %s", address.text);
	run_tools(_metadata, &self->peer, variant->network, variant->server, serve, call, TRANSFERRED);
}

FIXTURE(bytes) {
	struct endpoint local;
	struct peer peer;
	struct settings settings;
};

FIXTURE_VARIANT(bytes) { enum network network; };
FIXTURE_VARIANT_ADD(bytes, ipv4) { IPV4 };
FIXTURE_VARIANT_ADD(bytes, ipv6) { IPV6 };
FIXTURE_VARIANT_ADD(bytes, vlan) { VLAN };

FIXTURE_SETUP(bytes)
{
	REQUIRE_SOFT_ROCE();
	network_up(variant->network, &self->peer);
	self->settings = self->local.settings;
	self->settings.network = variant->network;
}

FIXTURE_TEARDOWN(bytes)
{
	endpoint_close(&self->local);
	network_down(variant->network, &self->peer);
	peer_stop(&self->peer);
}

/* Soft-RoCE refuses a packet that does not fit the path MTU, or a middle one that is short. */
TEST_F(bytes, arrive_with_a_right_crc_at_each_path_mtu)
{
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		uint64_t before;

		self->settings.path_mtu = mtu;
		peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, self->settings);
		before = rejected(&self->peer, variant->network);
		/* Each amount of padding occurs. */
		ASSERT_TRUE(both_move(&self->local, &self->peer, 3 * (128 << mtu) + mtu));
		EXPECT_EQ(before, rejected(&self->peer, variant->network));
	}
}

TEST_F(bytes, arrive_over_a_connection_that_rdma_cm_made)
{
	/* This waits for the GIDs. */
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, self->settings);
	run_rping(_metadata, &self->peer, variant->network, 1);
	run_rping(_metadata, &self->peer, variant->network, 2);
}

FIXTURE(peer) {
	struct endpoint local;
	struct peer peer;
	struct address remote;
};

FIXTURE_SETUP(peer)
{
	REQUIRE_SOFT_ROCE();
	self->remote = peer_pair(&self->peer, &self->local, IBV_QPT_RC);
}

FIXTURE_TEARDOWN(peer)
{
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

/* The control for rejected(), and for the frames that the tests make by hand. */
TEST_F(peer, is_seen_to_reject_a_wrong_crc)
{
	struct buffer sink = peer_buffer(&self->peer, FRAME_PAYLOAD, 0, ACCESS_ALL);
	struct frame frame = frame_write(&self->peer, &self->local, &self->remote, &sink);
	uint64_t before = rejected(&self->peer, IPV4);
	uint64_t accepted = peer_counter(&self->peer, "rcvd_pkts");

	frame.icrc[0] ^= 1;
	frame_send(&frame, sizeof(frame));
	frame.icrc[0] ^= 1;
	frame_send(&frame, sizeof(frame));
	AWAIT(peer_counter(&self->peer, "rcvd_pkts") > accepted);
	EXPECT_EQ(before + 1, rejected(&self->peer, IPV4));
}

/* The receiver ends only once it has had every datagram. */
TEST_F(peer, takes_and_sends_multicast_with_mckey)
{
	uint64_t packets = port_traffic().rx_packets;

	/* Nothing answers a sender, so the adapter sends nothing here. */
	run_undamaged(_metadata, &self->peer, 1, MCKEY DATAGRAMS, MCKEY DATAGRAMS " -s", TRANSFERRED);
	EXPECT_GT(port_traffic().rx_packets, packets);

	run_tools(_metadata, &self->peer, IPV4, 2, MCKEY DATAGRAMS, MCKEY DATAGRAMS " -s", TRANSFERRED);
}

TEST_F(peer, is_not_overrun_by_a_long_write)
{
	uint64_t gaps = port_counter("seq_naks_received");

	EXPECT_TRUE(local_moves(&self->local, &self->peer, IBV_WR_RDMA_WRITE, 16 * MIB));
	EXPECT_EQ(gaps, port_counter("seq_naks_received"));
}
