// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Work requests that cannot be executed are flushed or fail, and their QP enters the error
 * state.
 */
#include "harness.h"

#define COUNT 10

CONNECTED_FIXTURE(flush)

/* The receives have wr_ids from 0, and the sends in these tests have wr_ids from COUNT. */
static void post_receives(struct endpoint *local, const struct buffer *sink)
{
	for (int i = 0; i < COUNT; i++)
		post_recv(local, buffer_sge(sink, 0, sink->length), i);
}

/* Each queue's requests must be flushed in order, but the two queues may interleave. */
static void expect_flushed(struct __test_metadata *_metadata, struct endpoint *local,
			   uint64_t next_send)
{
	uint64_t next_receive = 0;

	while (next_receive < COUNT || next_send < 2 * COUNT) {
		struct ibv_wc wc = await_completion(local->cq);

		ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, wc.status);
		ASSERT_EQ(local->qp->qp_num, wc.qp_num);
		ASSERT_EQ(wc.wr_id < COUNT ? next_receive++ : next_send++, wc.wr_id);
	}
	/*
	 * On iWARP, upstream's driver reports a failure only by an event, which a flush may
	 * lack.
	 */
	if (!is_iwarp() || !lab_env_is("DRIVER", "erdma")) {
		EXPECT_TRUE(endpoint_has_failed(local));
	}
	EXPECT_TRUE(cq_empty(local->cq));
}

TEST_F(flush, error_state_flushes_both_queues_in_order)
{
	struct buffer source = buffer_new(self->local.pd, MIB, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, PAGE, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, source.length);

	post_receives(&self->local, &sink);
	/*
	 * The sends stay queued because the peer has no receive. On iWARP a send completes
	 * once the peer's TCP has acknowledged it, so the first send is longer than TCP's
	 * buffer.
	 */
	for (int i = 0; i < COUNT; i++) {
		struct ibv_send_wr wr = {
			.wr_id = COUNT + i,
			.opcode = IBV_WR_SEND,
			.sg_list = &sge,
			.num_sge = i == 0,
		};

		post_send(&self->local, &wr);
	}
	endpoint_set_state(&self->local, IBV_QPS_ERR);
	expect_flushed(_metadata, &self->local, COUNT);
	EXPECT_TRUE(buffer_untouched(&sink));
}

TEST_F(flush, failed_request_flushes_the_later_ones_unexecuted)
{
	struct buffer source = buffer_new(self->local.pd, PAGE, 0, ACCESS_ALL);
	struct buffer sink = peer_buffer(&self->peer, COUNT * PAGE, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, PAGE);
	struct ibv_send_wr wrs[COUNT];
	struct ibv_wc wc;

	buffer_fill(&source, 0, PAGE, 1);
	post_receives(&self->local, &source);
	for (int i = 0; i < COUNT; i++) {
		wrs[i] = make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, i * PAGE);
		wrs[i].wr_id = COUNT + i;
		wrs[i].next = i < COUNT - 1 ? &wrs[i + 1] : NULL;
	}
	wrs[1].wr.rdma.rkey ^= 1;
	post_send(&self->local, wrs);

	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	wc = await_completion(self->local.cq);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, wc.status);
	ASSERT_EQ(COUNT + 1, wc.wr_id);
	expect_flushed(_metadata, &self->local, COUNT + 2);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, PAGE, 1));
}

TEST_F(flush, responder_reports_a_violation_and_flushes_its_receives)
{
	struct buffer source = peer_buffer(&self->peer, PAGE, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, PAGE, 0, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = buffer_sge(&source, 0, PAGE);
	struct ibv_async_event event;

	post_receives(&self->local, &sink);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      peer_post_and_wait(&self->peer, make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0)));

	event = await_async_event(self->local.context);
	EXPECT_TRUE(event.event_type == IBV_EVENT_QP_FATAL ||
		    event.event_type == IBV_EVENT_QP_ACCESS_ERR);
	EXPECT_EQ(self->local.qp, event.element.qp);
	expect_flushed(_metadata, &self->local, 2 * COUNT);
}

TEST_F(flush, send_waits_until_a_receive_is_posted)
{
	struct buffer source = buffer_new(self->local.pd, 3 * PAGE, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, 3 * PAGE, 1, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, source.length);
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0);
	uint64_t received = port_traffic().rx_packets;

	buffer_fill(&source, 0, source.length, 1);
	post_send(&self->local, &wr);
	/* Wait until the peer has answered with an RNR NAK. */
	AWAIT(port_traffic().rx_packets > received);
	ASSERT_TRUE(cq_empty(self->local.cq));

	peer_post_recv(&self->peer, buffer_sge(&sink, 0, sink.length), 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	ASSERT_EQ(source.length, peer_completion(&self->peer).byte_len);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, sink.length, 1));
}

TEST_F(flush, write_to_a_destroyed_queue_pair_exhausts_its_retries)
{
	struct buffer source = buffer_new(self->local.pd, PAGE, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, PAGE, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, PAGE);

	buffer_fill(&source, 0, PAGE, 1);
	peer_destroy_qp(&self->peer);
	ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR,
		      post_and_wait(&self->local, make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0)));
	EXPECT_TRUE(peer_untouched(&self->peer, &sink));
}
