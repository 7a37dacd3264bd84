// SPDX-License-Identifier: GPL-2.0 OR MIT
/* On the extended profile, each attribute of an RC QP has its specified effect. */
#include "exchange.h"
#include "harness.h"

/* The local ACK timeout is 4.096 us times 2 to the power of these values. */
#define NO_TIMEOUT 0
#define TIMEOUT_1_MS 8
#define TIMEOUT_1074_MS 18

#define RNR_TIMER_492_MS 31
#define RNR_RETRY_FOR_EVER 7
#define RNR_RETRIES_EXCEEDED EXTENDED_OR_BASE(IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR)

/* The attributes apply to base queues too, so these tests also pass with the stock provider. */
TWO_GUEST_FIXTURE(attributes, REQUIRE("PROFILE", "extended"); REQUIRE("DRIVER", "ferrule"))

/* Reconnects both ends with the current self->local.settings. */
#define RECONNECT_PEER() peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, self->local.settings)

static struct ibv_send_wr empty_send(void)
{
	return make_wr(IBV_WR_SEND, NULL, NULL, 0);
}

TEST_F(attributes, path_mtu_sets_the_number_of_packets)
{
	self->local.settings.timeout = NO_TIMEOUT;
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		uint64_t packets = port_traffic().tx_packets;

		self->local.settings.path_mtu = mtu;
		RECONNECT_PEER();
		ASSERT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_WRITE,
					      64 * KIB));
		EXPECT_EQ(64 * KIB / (128 << mtu), port_traffic().tx_packets - packets);
	}
}

TEST_F(attributes, retry_count_sets_the_number_of_tries)
{
	self->local.settings.timeout = TIMEOUT_1_MS;
	for (int retries = 0; retries <= 7; retries++) {
		uint64_t timeouts = port_counter("timeouts");

		self->local.settings.retry_cnt = retries;
		RECONNECT_PEER();
		peer_destroy_qp(&self->peer);
		ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR, post_and_wait(&self->local, empty_send()));
		EXPECT_EQ(retries + 1, port_counter("timeouts") - timeouts);
	}
}

/* The first QP sends earlier, so with equal timeouts it would fail first. */
TEST_F(attributes, timeout_sets_how_long_a_try_lasts)
{
	struct ibv_send_wr wr = empty_send();
	struct endpoint with_timeout;
	struct address destroyed;
	double start;

	self->local.settings.retry_cnt = 0;
	self->local.settings.timeout = NO_TIMEOUT;
	destroyed = RECONNECT_PEER();
	peer_destroy_qp(&self->peer);
	post_send(&self->local, &wr);

	endpoint_open(&with_timeout);
	with_timeout.settings.retry_cnt = 0;
	with_timeout.settings.timeout = TIMEOUT_1074_MS;
	endpoint_create_qp(&with_timeout, IBV_QPT_RC);
	endpoint_connect(&with_timeout, &destroyed);
	start = now();
	ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR, post_and_wait(&with_timeout, wr));
	EXPECT_TRUE(now() - start > 1.0);
	EXPECT_TRUE(cq_empty(self->local.cq));
	endpoint_close(&with_timeout);
}

TEST_F(attributes, rnr_retry_below_7_sets_the_number_of_tries)
{
	for (int retries = 0; retries < RNR_RETRY_FOR_EVER; retries++) {
		uint64_t received = port_counter("rnr_naks_received");
		uint64_t sent = peer_counter(&self->peer, "rnr_naks_sent");

		self->local.settings.rnr_retry = retries;
		RECONNECT_PEER();
		ASSERT_STATUS(RNR_RETRIES_EXCEEDED, post_and_wait(&self->local, empty_send()));
		EXPECT_EQ(retries + 1, port_counter("rnr_naks_received") - received);
		EXPECT_EQ(retries + 1, peer_counter(&self->peer, "rnr_naks_sent") - sent);
	}
}

TEST_F(attributes, rnr_retry_of_7_lasts_until_a_receive_is_posted)
{
	uint64_t rnr_naks = port_counter("rnr_naks_received");
	struct ibv_send_wr wr = empty_send();

	self->local.settings.rnr_retry = RNR_RETRY_FOR_EVER;
	RECONNECT_PEER();
	post_send(&self->local, &wr);
	AWAIT(port_counter("rnr_naks_received") > rnr_naks + 20);
	ASSERT_TRUE(cq_empty(self->local.cq));

	peer_post_recv(&self->peer, (struct ibv_sge){}, 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	ASSERT_STATUS(IBV_WC_SUCCESS, peer_completion(&self->peer).status);
}

TEST_F(attributes, rnr_timer_of_the_responder_delays_the_retry)
{
	struct settings responder = self->local.settings;
	double start;

	responder.min_rnr_timer = RNR_TIMER_492_MS;
	peer_configure(&self->peer, responder);
	self->local.settings.rnr_retry = 1;
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	start = now();
	ASSERT_STATUS(RNR_RETRIES_EXCEEDED, post_and_wait(&self->local, empty_send()));
	EXPECT_TRUE(now() - start > 0.45);
}

TEST_F(attributes, access_flags_each_admit_one_operation)
{
	static const struct {
		int flag;
		enum ibv_wr_opcode opcode;
	} access_flags[] = {
		{ IBV_ACCESS_REMOTE_WRITE, IBV_WR_RDMA_WRITE },
		{ IBV_ACCESS_REMOTE_READ, IBV_WR_RDMA_READ },
		{ IBV_ACCESS_REMOTE_ATOMIC, IBV_WR_ATOMIC_FETCH_AND_ADD },
	};
	struct buffer local_buf = buffer_new(self->local.pd, 8, 0, ACCESS_ALL);
	struct buffer remote_buf = peer_buffer(&self->peer, 8, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&local_buf, 0, 8);

	for (size_t i = 0; i < ARRAY_SIZE(access_flags); i++) {
		struct ibv_send_wr wr = make_wr(access_flags[i].opcode, &sge, &remote_buf, 0);

		buffer_fill(&local_buf, 0, 8, 1);
		peer_wipe(&self->peer, &remote_buf);
		self->local.settings.access = ACCESS_ALL & ~access_flags[i].flag;
		RECONNECT_PEER();
		/*
		 * As on Soft-RoCE, this is an invalid request. An access error means that
		 * an MR refused.
		 */
		ASSERT_STATUS(INVALID_FOR_RESPONDER, post_and_wait(&self->local, wr));
		EXPECT_TRUE(buffer_holds(&local_buf, 0, 8, 1));
		EXPECT_TRUE(peer_untouched(&self->peer, &remote_buf));

		self->local.settings.access = access_flags[i].flag;
		RECONNECT_PEER();
		ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));
	}
}

TEST_F(attributes, read_depth_of_the_requester_bounds_its_unanswered_reads)
{
	struct buffer sink = buffer_new(self->local.pd, 8, 0, ACCESS_ALL);
	struct buffer source = peer_buffer(&self->peer, 8, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&sink, 0, 8);
	struct ibv_send_wr wr = make_wr(IBV_WR_RDMA_READ, &sge, &source, 0);

	self->local.settings.timeout = NO_TIMEOUT;
	for (int depth = 1; depth <= 16; depth *= 4) {
		uint64_t packets = port_traffic().tx_packets;

		self->local.settings.max_rd_atomic = depth;
		RECONNECT_PEER();
		peer_destroy_qp(&self->peer);
		for (int i = 0; i < 32; i++)
			post_send(&self->local, &wr);
		AWAIT(port_traffic().tx_packets >= packets + depth);
		endpoint_destroy_qp(&self->local);
		EXPECT_EQ(depth, port_traffic().tx_packets - packets);
	}
}

TEST_F(attributes, read_depth_of_0_at_the_responder_admits_no_read)
{
	struct buffer sink = buffer_new(self->local.pd, 8, 0, ACCESS_ALL);
	struct buffer source = peer_buffer(&self->peer, 8, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&sink, 0, 8);
	struct ibv_send_wr wr = make_wr(IBV_WR_RDMA_READ, &sge, &source, 0);

	self->local.settings.max_dest_rd_atomic = 0;
	RECONNECT_PEER();
	ASSERT_STATUS(INVALID_FOR_RESPONDER, post_and_wait(&self->local, wr));

	self->local.settings.max_dest_rd_atomic = 1;
	RECONNECT_PEER();
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));
}

/* 1 MiB takes one second at this rate. `make bench` checks the upper bound. */
TEST_F(attributes, rate_limit_is_advertised_and_delays_a_write)
{
	struct ibv_qp_rate_limit_attr limit = { .rate_limit = 8 * MIB / 1000 };
	struct ibv_device_attr_ex device;
	double start;

	REQUIRE_EXTENDED();
	ASSERT_EQ(0, ibv_query_device_ex(self->local.context, NULL, &device));
	EXPECT_TRUE(ibv_is_qpt_supported(device.packet_pacing_caps.supported_qpts, IBV_QPT_RC));
	EXPECT_LE(device.packet_pacing_caps.qp_rate_limit_min, limit.rate_limit);
	EXPECT_GE(device.packet_pacing_caps.qp_rate_limit_max, limit.rate_limit);

	RECONNECT_PEER();
	ASSERT_EQ(0, ibv_modify_qp_rate_limit(self->local.qp, &limit));
	start = now();
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_WRITE, MIB));
	EXPECT_TRUE(now() - start > 0.9);
}
