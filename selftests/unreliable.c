// SPDX-License-Identifier: GPL-2.0 OR MIT
/* UC QPs. A work request completes once it has been sent, whether or not it arrives. */
#include "exchange.h"
#include "harness.h"

#define LENGTH (2 * PAGE + 1)

CONNECTED_FIXTURE(unreliable, REQUIRE_EXTENDED())

#define RECONNECT_PEER() peer_pair(&self->peer, &self->local, IBV_QPT_UC)

/* Waits until the peer has handled all earlier packets, by writing a word that follows them. */
static void await_delivery(FIXTURE_DATA(unreliable) *self)
{
	struct buffer word = buffer_new(self->local.pd, 8, 0, 0);
	struct buffer flag = peer_buffer(&self->peer, 8, 0, ACCESS_ALL);
	uint8_t seen[8];

	buffer_fill(&word, 0, 8, 9);
	CHECK(transfer(&self->local, IBV_WR_RDMA_WRITE, &word, &flag, 8) == IBV_WC_SUCCESS);
	AWAIT((peer_peek(&self->peer, &flag, 0, seen, 8), !memcmp(seen, word.data, 8)));
}

TEST_F(unreliable, sends_and_writes_deliver_every_byte)
{
	const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
	};
	struct buffer source = buffer_new(self->local.pd, LENGTH, 1, 0);
	struct buffer sink = peer_buffer(&self->peer, LENGTH, 2, ACCESS_ALL);
	size_t mtu = endpoint_mtu(&self->local);

	RECONNECT_PEER();
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		ASSERT_TRUE(local_transfer_ok(&self->local, &self->peer, opcodes[i], mtu));
		ASSERT_TRUE(local_transfer_ok(&self->local, &self->peer, opcodes[i], 2 * mtu + 1));
		ASSERT_TRUE(peer_transfer_ok(&self->local, &self->peer, opcodes[i], 2 * mtu + 1));
	}

	buffer_fill(&source, 0, LENGTH, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->local, IBV_WR_RDMA_WRITE, &source, &sink, LENGTH));
	await_delivery(self);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, LENGTH, 1));
}

TEST_F(unreliable, message_that_the_peer_cannot_take_is_dropped_and_the_next_arrives)
{
	struct buffer source = buffer_new(self->local.pd, LENGTH, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, LENGTH, 0, IBV_ACCESS_LOCAL_WRITE);

	RECONNECT_PEER();
	buffer_fill(&source, 0, LENGTH, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->local, IBV_WR_SEND, &source, NULL, LENGTH));
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->local, IBV_WR_RDMA_WRITE, &source, &sink, LENGTH));
	await_delivery(self);

	EXPECT_TRUE(peer_untouched(&self->peer, &sink));
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 100));
}

/* The message takes a quarter of a second at this rate. */
TEST_F(unreliable, rate_limit_delays_a_send)
{
	struct ibv_qp_rate_limit_attr limit = { .rate_limit = 8 * MIB / 1000 };
	double start;

	RECONNECT_PEER();
	ASSERT_EQ(0, ibv_modify_qp_rate_limit(self->local.qp, &limit));
	start = now();
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 256 * KIB));
	EXPECT_TRUE(now() - start > 0.2);
}

TEST_F(unreliable, reads_and_atomics_cannot_be_posted)
{
	struct buffer word = buffer_new(self->local.pd, 8, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&word, 0, 8);
	struct ibv_send_wr read = make_wr(IBV_WR_RDMA_READ, &sge, &word, 0), *bad;
	struct ibv_send_wr add = make_wr(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, &word, 0);

	RECONNECT_PEER();
	EXPECT_EQ(EINVAL, ibv_post_send(self->local.qp, &read, &bad));
	EXPECT_EQ(EINVAL, ibv_post_send(self->local.qp, &add, &bad));
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 100));
}

TEST_F(unreliable, failed_send_stops_only_the_send_queue_until_it_is_restarted)
{
	struct buffer source = buffer_new(self->local.pd, 100, 0, 0);

	RECONNECT_PEER();
	ASSERT_STATUS(IBV_WC_LOC_PROT_ERR, transfer(&self->local, IBV_WR_SEND, &source, NULL, 101));
	ASSERT_EQ(IBV_QPS_SQE, endpoint_state(&self->local));
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, transfer(&self->local, IBV_WR_SEND, &source, NULL, 100));
	EXPECT_TRUE(peer_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 100));

	endpoint_set_state(&self->local, IBV_QPS_RTS);
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, LENGTH));
}
