// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A reliable connection on a wire that loses, reorders, duplicates and corrupts frames. */
#include "exchange.h"
#include "harness.h"

#define TOTAL (256 * MIB)
#define MESSAGE (TOTAL / QUEUE_DEPTH)
#define ADDITIONS 10000

/* The ACK timeout is 2 ms, because only the timer detects thousands of the losses. */
#define SHORT_TIMEOUT 9

static void pair_with_timeout(struct endpoint *local, struct peer *peer, uint8_t timeout)
{
	struct settings settings = local->settings;

	settings.timeout = timeout;
	peer_pair_with(peer, local, IBV_QPT_RC, settings);
}

static const char *const requester_counters[] = {
	"retransmissions", "timeouts", "seq_naks_received",
};

static const char *const responder_counters[] = {
	"seq_naks_sent", "duplicate_request", "crc_errors",
};

FIXTURE(all_faults) {
	struct endpoint local;
	struct peer peer;
	uint64_t requester[ARRAY_SIZE(requester_counters)];
	uint64_t responder[ARRAY_SIZE(responder_counters)];
};

FIXTURE_SETUP(all_faults)
{
	REQUIRE("FAULTS", "loss=5,reorder=5,duplicate=5,corrupt=5");
	REQUIRE_EXTENDED();
	OPEN_IN_TWO_GUESTS();
	pair_with_timeout(&self->local, &self->peer, SHORT_TIMEOUT);
	for (size_t i = 0; i < ARRAY_SIZE(requester_counters); i++)
		self->requester[i] = port_counter(requester_counters[i]);
	for (size_t i = 0; i < ARRAY_SIZE(responder_counters); i++)
		self->responder[i] = peer_counter(&self->peer, responder_counters[i]);
}

FIXTURE_TEARDOWN(all_faults)
{
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

static void expect_faults_counted(struct __test_metadata *_metadata, FIXTURE_DATA(all_faults) *self)
{
	for (size_t i = 0; i < ARRAY_SIZE(requester_counters); i++) {
		EXPECT_GT(port_counter(requester_counters[i]), self->requester[i])
			TH_LOG("the requester's %s", requester_counters[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(responder_counters); i++) {
		EXPECT_GT(peer_counter(&self->peer, responder_counters[i]), self->responder[i])
			TH_LOG("the responder's %s", responder_counters[i]);
	}
}

static void expect_256_mib(struct __test_metadata *_metadata, struct endpoint *local,
			   struct peer *peer)
{
	struct buffer source = buffer_new(local->pd, TOTAL, 0, 0);
	struct buffer sink = peer_buffer(peer, TOTAL, 0, ACCESS_ALL);

	buffer_fill(&source, 0, TOTAL, 1);
	for (int i = 0; i < QUEUE_DEPTH; i++)
		peer_post_recv(peer, buffer_sge(&sink, i * MESSAGE, MESSAGE), i);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		struct ibv_sge sge = buffer_sge(&source, i * MESSAGE, MESSAGE);
		struct ibv_send_wr wr = make_wr(IBV_WR_SEND_WITH_IMM, &sge, NULL, 0);

		wr.wr_id = wr.imm_data = i;
		post_send(local, &wr);
	}
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		struct ibv_wc wc = await_completion(local->cq);

		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		ASSERT_EQ(i, wc.wr_id);
		wc = peer_completion(peer);
		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		ASSERT_EQ(i, wc.wr_id);
		ASSERT_EQ(i, wc.imm_data);
		ASSERT_EQ(MESSAGE, wc.byte_len);
	}
	EXPECT_TRUE(peer_holds(peer, &sink, 0, TOTAL, 1));
	EXPECT_TRUE(peer_cq_empty(peer));
}

TEST_F(all_faults, sends_of_256_mib_arrive_intact_and_in_order)
{
	expect_256_mib(_metadata, &self->local, &self->peer);
	expect_faults_counted(_metadata, self);
}

TEST_F(all_faults, fetch_and_adds_each_run_exactly_once)
{
	struct buffer fetched = buffer_new(self->local.pd, ADDITIONS * 8, 0, ACCESS_ALL);
	struct buffer word = peer_buffer(&self->peer, 8, 0, ACCESS_ALL);
	uint64_t start, end;
	int posted = 0;

	peer_peek(&self->peer, &word, 0, &start, 8);
	for (int done = 0; done < ADDITIONS; done++) {
		for (; posted < ADDITIONS && posted < done + QUEUE_DEPTH; posted++) {
			struct ibv_sge sge = buffer_sge(&fetched, posted * 8, 8);
			struct ibv_send_wr wr = make_wr(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, &word,
							0);

			post_send(&self->local, &wr);
		}
		ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
		ASSERT_EQ(start + done, ((uint64_t *)fetched.data)[done]);
	}
	peer_peek(&self->peer, &word, 0, &end, 8);
	EXPECT_EQ(ADDITIONS, end - start);
	expect_faults_counted(_metadata, self);
}

TEST_F(all_faults, writes_and_reads_arrive_intact)
{
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_WRITE, 8 * MIB + 1));
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_READ, 8 * MIB + 1));
	expect_faults_counted(_metadata, self);
}

TWO_GUEST_FIXTURE(lossy_stream, REQUIRE("MODE", "iwarp"); REQUIRE("FAULTS", "loss=2,reorder=2"))

TEST_F(lossy_stream, delivers_256_mib_intact_and_in_order)
{
	uint64_t retransmissions = port_counter("retransmissions");

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	expect_256_mib(_metadata, &self->local, &self->peer);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 8 * MIB + 1));
	EXPECT_GT(port_counter("retransmissions"), retransmissions);
}

TWO_GUEST_FIXTURE(some_loss, REQUIRE("FAULTS", "loss=1"); REQUIRE_EXTENDED())

/* The peer may be Soft-RoCE. */
TEST_F(some_loss, leaves_the_data_equal)
{
	uint64_t retransmissions = port_counter("retransmissions");

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 4 * MIB + 1));
	EXPECT_GT(port_counter("retransmissions"), retransmissions);
}

TWO_GUEST_FIXTURE(total_loss, REQUIRE("FAULTS", "loss=100"))

TEST_F(total_loss, ends_a_send_with_its_retries_exceeded)
{
	struct buffer source = buffer_new(self->local.pd, MIB, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, MIB, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, MIB);
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0);

	buffer_fill(&source, 0, MIB, 1);
	/* The second connection shows that the failure of the first has not blocked the adapter. */
	for (int i = 0; i < 2; i++) {
		pair_with_timeout(&self->local, &self->peer, SHORT_TIMEOUT);
		peer_post_recv(&self->peer, buffer_sge(&sink, 0, MIB), 0);
		ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR, post_and_wait(&self->local, wr));
		ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, post_and_wait(&self->local, wr));
		EXPECT_TRUE(peer_cq_empty(&self->peer));
	}
	EXPECT_TRUE(peer_untouched(&self->peer, &sink));
}
