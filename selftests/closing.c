// SPDX-License-Identifier: GPL-2.0 OR MIT
/* However an iWARP connection ends, the other end gets an event and nothing leaks. */
#include "exchange.h"
#include "harness.h"
#include "leak_check.h"
#include "mpa.h"

#define CYCLE_KINDS 8

LEAK_CHECKED_FIXTURE(cycles, , )

/* Either end connects, and either end disconnects or just destroys its QP. */
static void cycle(struct __test_metadata *_metadata, FIXTURE_DATA(cycles) *self, int count)
{
	struct buffer source = buffer_new(self->local.pd, count, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, count, 0, ACCESS_ALL);

	buffer_fill(&source, 0, count, 1);
	for (int i = 0; i < count; i++) {
		struct ibv_sge sge = buffer_sge(&source, i, 1);
		bool by_peer = i & 2, orderly = i & 4;

		self->local.settings.peer_initiates = i & 1;
		peer_pair(&self->peer, &self->local, IBV_QPT_RC);
		ASSERT_STATUS(IBV_WC_SUCCESS,
			      post_and_wait(&self->local,
					    make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, i)));

		if (by_peer)
			(orderly ? peer_cm_disconnect : peer_destroy_qp)(&self->peer);
		else if (orderly)
			CHECK(!rdma_disconnect(self->local.id));
		else
			endpoint_destroy_qp(&self->local);
		if (by_peer || orderly)
			cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
		if (!by_peer || orderly)
			peer_cm_expect(&self->peer, RDMA_CM_EVENT_DISCONNECTED);
	}
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, count, 1));
}

TEST_F(cycles, of_every_kind_leak_nothing)
{
	cycle(_metadata, self, 4 * CYCLE_KINDS);
}

TEST_F(cycles, a_thousand_leak_nothing)
{
	cycle(_metadata, self, 1000);
}

LEAK_CHECKED_FIXTURE(killing, ,
		     peer_create_qp(&self->peer, IBV_QPT_RC);
		     endpoint_create_qp(&self->local, IBV_QPT_RC))

/* A new peer replaces the killed one, because the teardown stops a peer. */
#define KILL_PEER()								\
	do {									\
		peer_kill(&self->peer);						\
		self->peer = peer_start(TWO_GUESTS);				\
	} while (0)

TEST_F(killing, a_responder_that_has_not_read_the_request)
{
	struct address remote = peer_cm_listen(&self->peer);

	cm_connect(&self->local, &remote, NULL);
	KILL_PEER();
	ASSERT_CM_EVENT(RDMA_CM_EVENT_REJECTED, cm_await(&self->local));
}

TEST_F(killing, a_responder_that_has_not_accepted)
{
	struct address remote = peer_cm_listen(&self->peer);

	cm_connect(&self->local, &remote, NULL);
	peer_cm_expect(&self->peer, RDMA_CM_EVENT_CONNECT_REQUEST);
	KILL_PEER();
	ASSERT_CM_EVENT(RDMA_CM_EVENT_REJECTED, cm_await(&self->local));
}

TEST_F(killing, a_responder_that_has_accepted)
{
	struct address remote = peer_cm_listen(&self->peer);

	cm_connect(&self->local, &remote, NULL);
	peer_cm_expect(&self->peer, RDMA_CM_EVENT_CONNECT_REQUEST);
	peer_cm_accept(&self->peer);
	KILL_PEER();
	ASSERT_CM_EVENT(RDMA_CM_EVENT_ESTABLISHED, cm_await(&self->local));
	ASSERT_CM_EVENT(RDMA_CM_EVENT_DISCONNECTED, cm_await(&self->local));
}

static void await_request(FIXTURE_DATA(killing) *self)
{
	cm_listen(&self->local);
	peer_cm_connect(&self->peer, &self->local.address);
	cm_expect(&self->local, RDMA_CM_EVENT_CONNECT_REQUEST);
}

/* The peer's death races with rdma_accept(), and either may win. */
TEST_F(killing, an_initiator_that_waits_for_the_reply)
{
	int error;

	await_request(self);
	KILL_PEER();
	error = cm_accept(&self->local, NULL);
	if (error) {
		EXPECT_EQ(ECONNRESET, error);
	} else {
		ASSERT_CM_EVENT(RDMA_CM_EVENT_ESTABLISHED, cm_await(&self->local));
		ASSERT_CM_EVENT(RDMA_CM_EVENT_DISCONNECTED, cm_await(&self->local));
	}
}

TEST_F(killing, an_initiator_long_before_the_reply)
{
	await_request(self);
	KILL_PEER();
	AWAIT(!*shell("ss -Htn state established sport = %d", self->local.address.port));
	EXPECT_EQ(ECONNRESET, cm_accept(&self->local, NULL));
}

TEST_F(killing, an_initiator_that_has_been_accepted)
{
	await_request(self);
	ASSERT_EQ(0, cm_accept(&self->local, NULL));
	KILL_PEER();
	ASSERT_CM_EVENT(RDMA_CM_EVENT_ESTABLISHED, cm_await(&self->local));
	ASSERT_CM_EVENT(RDMA_CM_EVENT_DISCONNECTED, cm_await(&self->local));
}

TEST_F(killing, a_peer_in_mid_transfer)
{
	struct buffer source = peer_buffer(&self->peer, 4 * MIB, 0, ACCESS_ALL);
	struct buffer sink = buffer_new(self->local.pd, 4 * MIB, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&sink, 0, sink.length);
	struct ibv_send_wr read = make_wr(IBV_WR_RDMA_READ, &sge, &source, 0);

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	stream_begin(&self->local, read);
	KILL_PEER();
	stream_continue(&self->local, read);
	ASSERT_CM_EVENT(RDMA_CM_EVENT_DISCONNECTED, cm_await(&self->local));
	for (int i = 1; i < QUEUE_DEPTH; i++) {
		ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
	}
}

LEAK_CHECKED_FIXTURE(interface, REQUIRE("DRIVER", "ferrule"), )

TEST_F(interface, that_is_set_down_ends_connections_and_spares_idle_queue_pairs)
{
	struct endpoint idle = endpoint_sibling(&self->local);

	endpoint_create_qp(&idle, IBV_QPT_RC);
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	shell("ip link set %s down", lab_env("NETDEV"));
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	shell("ip link set %s up", lab_env("NETDEV"));
	peer_cm_expect(&self->peer, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT_EQ(IBV_QPS_ERR, endpoint_state(&self->local));
	EXPECT_EQ(IBV_QPS_INIT, endpoint_state(&idle));
	endpoint_destroy_qp(&idle);

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 3 * PAGE));
}

LEAK_CHECKED_FIXTURE(rmmod, REQUIRE("DRIVER", "ferrule"), )

/* Closes a context whose device was removed, reloads the driver, and opens the new device. */
static void reopen(struct endpoint *local)
{
	rdma_destroy_event_channel(local->cm_events);
	ibv_close_device(local->context);
	shell("modprobe ferrule");
	cm_open_devices();
	endpoint_open(local);
}

TEST_F(rmmod, ends_a_connection_in_mid_transfer)
{
	struct buffer source = peer_buffer(&self->peer, MIB, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, MIB, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, MIB);

	peer_fill(&self->peer, &source, 0, MIB, 1);
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	peer_begin_stream(&self->peer, make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0));
	AWAIT(*(volatile uint8_t *)sink.data != GUARD);

	shell("rmmod ferrule");
	buffer_wipe(&sink);
	peer_end_stream(&self->peer);
	peer_cm_expect(&self->peer, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT_TRUE(buffer_untouched(&sink));
	/* A disconnection may come first. */
	while (cm_await(&self->local).type != RDMA_CM_EVENT_DEVICE_REMOVAL)
		;

	reopen(&self->local);
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 3 * PAGE));
}

TEST_F(rmmod, ends_a_listener_and_every_stage_of_a_handshake)
{
	struct peer silent = peer_start(TWO_GUESTS), partial = peer_start(TWO_GUESTS);
	struct endpoint initiator = endpoint_sibling(&self->local);
	struct address remote = tcp_listen(&silent);

	endpoint_create_qp(&initiator, IBV_QPT_RC);
	cm_connect(&initiator, &remote, NULL);
	tcp_accept(&silent);
	mpa_receive(&silent);

	cm_listen(&self->local);
	tcp_connect(&partial, &self->local.address);
	tcp_send(&partial, REQUEST_KEY, 3);
	peer_create_qp(&self->peer, IBV_QPT_RC);
	peer_cm_connect(&self->peer, &self->local.address);
	cm_expect(&self->local, RDMA_CM_EVENT_CONNECT_REQUEST);

	shell("rmmod ferrule");
	ASSERT_CM_EVENT(RDMA_CM_EVENT_DEVICE_REMOVAL, cm_await(&self->local));
	peer_cm_expect(&self->peer, RDMA_CM_EVENT_REJECTED);
	EXPECT_EQ(0, tcp_await_close(&silent));
	EXPECT_EQ(0, tcp_await_close(&partial));
	peer_stop(&silent);
	peer_stop(&partial);
	rdma_destroy_event_channel(initiator.cm_events);
	reopen(&self->local);
}
