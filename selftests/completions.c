// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Extended CQs: size, overrun, moderation, timestamps and struct ibv_cq_ex. */
#include "harness.h"

#define SMALL 16

PAIR_FIXTURE(completions)

/* Gives the remote end a new CQ with @attr, and a receive queue that is deeper than that CQ. */
static struct ibv_cq_ex *receive_on(FIXTURE_DATA(completions) *self,
				    struct ibv_cq_init_attr_ex attr, enum ibv_qp_type type)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(self->remote.context, &attr);

	endpoint_replace_cq(&self->remote, ibv_cq_ex_to_cq(cq));
	self->remote.cap.max_recv_wr = 8 * cq->cqe;
	RECONNECT(type);
	return cq;
}

#define RECEIVE_ON(type, ...) receive_on(self, (struct ibv_cq_init_attr_ex){ __VA_ARGS__ }, type)

/* Causes one completion on the remote CQ for each wr_id in [@first, @end). */
static void produce(FIXTURE_DATA(completions) *self, int first, int end)
{
	for (int id = first; id < end; id++) {
		post_recv(&self->remote, (struct ibv_sge){}, id);
		CHECK(post_and_wait(&self->local,
				    make_wr(IBV_WR_SEND, NULL, NULL, 0)) == IBV_WC_SUCCESS);
	}
}

static bool consume(FIXTURE_DATA(completions) *self, int first, int end)
{
	while (first < end) {
		struct ibv_wc wc = await_completion(self->remote.cq);

		if (wc.status != IBV_WC_SUCCESS || wc.wr_id != first++)
			return false;
	}
	return true;
}

enum { QUEUES = 125, DEPTH = 8000, BATCH = 250 };

/* Generates DEPTH completions quickly, by flushing the receive queue of a new QP. */
static struct endpoint flush_receives(const struct endpoint *owner, int first_id)
{
	struct endpoint queue = endpoint_sibling(owner);
	struct ibv_recv_wr wrs[BATCH], *bad;

	queue.cap = (struct ibv_qp_cap){ .max_recv_wr = DEPTH };
	endpoint_create_qp(&queue, IBV_QPT_UD);
	endpoint_modify_to_rtr(&queue, &queue.address);
	for (int id = first_id; id < first_id + DEPTH; id += BATCH) {
		for (int i = 0; i < BATCH; i++)
			wrs[i] = (struct ibv_recv_wr){ .wr_id = id + i, .next = &wrs[i + 1] };
		wrs[BATCH - 1].next = NULL;
		CHECK(!ibv_post_recv(queue.qp, wrs, &bad));
	}
	endpoint_set_state(&queue, IBV_QPS_ERR);
	return queue;
}

TEST_F(completions, a_million_cqes_fit_in_one_cq)
{
	struct endpoint *owner = &self->remote, queues[QUEUES], last;
	int taken[QUEUES] = {};
	struct ibv_wc wcs[BATCH];

	endpoint_replace_cq(owner, ibv_create_cq(owner->context, QUEUES * DEPTH, NULL, NULL, 0));
	for (int queue = 0; queue < QUEUES; queue++)
		queues[queue] = flush_receives(owner, queue * DEPTH);

	/* The adapter serves QPs in turn, so the others have finished once a later QP has. */
	endpoint_replace_cq(&self->local, ibv_create_cq(self->local.context, DEPTH, NULL, NULL, 0));
	last = flush_receives(&self->local, 0);
	while (await_completion(last.cq).wr_id < DEPTH - 1)
		;
	endpoint_destroy_qp(&last);

	for (int left = QUEUES * DEPTH, count; left; left -= count) {
		count = ibv_poll_cq(owner->cq, BATCH, wcs);
		ASSERT_GT(count, 0);
		for (struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
			CHECK(wc->status == IBV_WC_WR_FLUSH_ERR && wc->wr_id < QUEUES * DEPTH);
			CHECK((int)wc->wr_id % DEPTH == taken[wc->wr_id / DEPTH]++);
		}
	}
	EXPECT_TRUE(cq_empty(owner->cq));
	for (int queue = 0; queue < QUEUES; queue++)
		endpoint_destroy_qp(&queues[queue]);
}

TEST_F(completions, resizing_keeps_unread_entries_in_order)
{
	struct ibv_cq *cq = ibv_cq_ex_to_cq(RECEIVE_ON(IBV_QPT_RC, .cqe = SMALL));
	int size = cq->cqe;

	/* This leaves the CQ full, with its entries wrapping around the end of the ring. */
	produce(self, 0, 3);
	ASSERT_TRUE(consume(self, 0, 3));
	produce(self, 3, size + 3);

	ASSERT_EQ(0, ibv_resize_cq(cq, 4 * size));
	ASSERT_GE(cq->cqe, 4 * size);
	produce(self, size + 3, 3 * size);
	EXPECT_EQ(EINVAL, ibv_resize_cq(cq, size));
	ASSERT_TRUE(consume(self, 3, 3 * size - 2));

	ASSERT_EQ(0, ibv_resize_cq(cq, size));
	ASSERT_EQ(size, cq->cqe);
	produce(self, 3 * size, 4 * size - 2);
	ASSERT_TRUE(consume(self, 3 * size - 2, 4 * size - 2));
	EXPECT_TRUE(cq_empty(cq));
	EXPECT_TRUE(no_async_event(&self->remote));
}

TEST_F(completions, resizing_leaves_a_queue_armed)
{
	ASSERT_EQ(0, ibv_req_notify_cq(self->remote.cq, 0));
	ASSERT_EQ(0, ibv_resize_cq(self->remote.cq, 4 * self->remote.cq->cqe));
	produce(self, 0, 1);
	await_cq_event(self->remote.cq);
	EXPECT_TRUE(consume(self, 0, 1));
}

/* Fills the remote CQ, empties it, fills it again, and then sends one more message. */
static void overrun(struct __test_metadata *_metadata, FIXTURE_DATA(completions) *self)
{
	int size = self->remote.cq->cqe;

	produce(self, 0, size);
	ASSERT_TRUE(consume(self, 0, size));
	produce(self, size, 2 * size);
	ASSERT_TRUE(no_async_event(&self->remote));

	post_recv(&self->remote, (struct ibv_sge){}, 2 * size);
	post_send(&self->local, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND,
						       .send_flags = IBV_SEND_SIGNALED });
}

TEST_F(completions, overrun_fails_the_queue_and_its_queue_pair)
{
	struct endpoint *remote = &self->remote;

	RECEIVE_ON(IBV_QPT_RC, .cqe = SMALL);
	overrun(_metadata, self);
	ASSERT_TRUE(async_event_is(remote->context, IBV_EVENT_CQ_ERR, remote->cq));
	ASSERT_TRUE(async_event_is(remote->context, IBV_EVENT_QP_FATAL, remote->qp));
	EXPECT_EQ(IBV_QPS_ERR, endpoint_state(remote));
	/* The overrun has not overwritten any CQE. */
	EXPECT_TRUE(consume(self, remote->cq->cqe, 2 * remote->cq->cqe));
}

TEST_F(completions, overrun_is_no_error_for_a_queue_that_ignores_it)
{
	RECEIVE_ON(IBV_QPT_RC, .cqe = SMALL, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		   .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
	overrun(_metadata, self);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	EXPECT_TRUE(no_async_event(&self->remote));
	EXPECT_EQ(IBV_QPS_RTS, endpoint_state(&self->remote));
}

/* Returns the seconds from just before the first of @count completions until their event. */
static double time_to_event(FIXTURE_DATA(completions) *self, int count)
{
	double start = now(), seconds;

	CHECK(!ibv_req_notify_cq(self->remote.cq, 0));
	produce(self, 0, count);
	await_cq_event(self->remote.cq);
	seconds = now() - start;
	CHECK(consume(self, 0, count));
	return seconds;
}

static int moderate(struct ibv_cq *cq, uint16_t count, uint16_t microseconds)
{
	return ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE,
							       { count, microseconds } });
}

TEST_F(completions, moderation_holds_an_event_back_for_its_count_or_its_period)
{
	enum { COUNT = 4, PERIOD = 60000 };
	struct ibv_cq_moderation_caps caps = device_attributes(self->remote.context).cq_mod_caps;
	const double held = 0.9 * PERIOD / 1e6;

	ASSERT_GE(caps.max_cq_count, COUNT);
	ASSERT_GE(caps.max_cq_period, PERIOD);
	ASSERT_EQ(0, moderate(self->remote.cq, COUNT, PERIOD));
	EXPECT_TRUE(time_to_event(self, COUNT - 1) > held);
	/*
	 * A busy host can delay any one attempt, but only the moderation period can delay
	 * them all.
	 */
	AWAIT(time_to_event(self, COUNT) < held);

	ASSERT_EQ(0, moderate(self->remote.cq, 0, 0));
	AWAIT(time_to_event(self, 1) < held);
	EXPECT_TRUE(no_cq_event(&self->remote));
}

static void start_poll(struct ibv_cq_ex *cq)
{
	int error;

	AWAIT((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){})) != ENOENT);
	CHECK(!error);
}

static uint64_t adapter_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	CHECK(!(errno = ibv_query_rt_values_ex(context, &values)));
	return values.raw_clock.tv_sec * 1000000000ULL + values.raw_clock.tv_nsec;
}

TEST_F(completions, timestamps_are_readings_of_the_adapters_clock)
{
	struct ibv_context *context = self->remote.context;
	struct ibv_device_attr_ex device = device_attributes(context);
	struct ibv_cq_ex *cq = RECEIVE_ON(IBV_QPT_RC, .cqe = SMALL,
					  .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
	uint64_t readings[3];

	EXPECT_EQ(UINT64_MAX, device.completion_timestamp_mask);
	EXPECT_EQ(1000000, device.hca_core_clock);
	readings[0] = adapter_clock(context);
	for (int i = 0; i < 2; i++) {
		produce(self, i, i + 1);
		readings[i + 1] = adapter_clock(context);
	}
	for (int i = 0; i < 2; i++) {
		uint64_t stamp;

		start_poll(cq);
		stamp = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
		EXPECT_LT(readings[i], stamp);
		EXPECT_GT(readings[i + 1], stamp);
	}

	usleep(20000);
	EXPECT_GT(adapter_clock(context) - readings[2], 0.018 * device.hca_core_clock * 1000);
}

TEST_F(completions, extended_polling_reads_each_field_of_each_entry)
{
	struct ibv_cq_ex *cq = RECEIVE_ON(IBV_QPT_UD, .cqe = SMALL, .wc_flags = IBV_WC_STANDARD_FLAGS);
	struct ibv_sge sge = buffer_sge(&self->source, 0, 100);
	struct ibv_send_wr wr = make_ud_wr(&self->local, &sge, &self->remote.address);

	EXPECT_EQ(ENOENT, ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
	post_recv(&self->remote, buffer_sge(&self->sink, 0, PAGE), 1);
	post_recv(&self->remote, buffer_sge(&self->sink, 0, PAGE), 2);
	wr.opcode = IBV_WR_SEND_WITH_IMM;
	wr.imm_data = htobe32(0x01020384);
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));

	start_poll(cq);
	EXPECT_EQ(IBV_WC_SUCCESS, cq->status);
	EXPECT_EQ(1, cq->wr_id);
	EXPECT_EQ(IBV_WC_RECV, ibv_wc_read_opcode(cq));
	EXPECT_EQ(IBV_WC_GRH | IBV_WC_WITH_IMM, ibv_wc_read_wc_flags(cq));
	EXPECT_EQ(GRH_LENGTH + 100, ibv_wc_read_byte_len(cq));
	EXPECT_EQ(wr.imm_data, ibv_wc_read_imm_data(cq));
	EXPECT_EQ(self->remote.qp->qp_num, ibv_wc_read_qp_num(cq));
	EXPECT_EQ(self->local.qp->qp_num, ibv_wc_read_src_qp(cq));
	EXPECT_EQ(ENOENT, ibv_next_poll(cq));

	endpoint_set_state(&self->remote, IBV_QPS_ERR);
	AWAIT(!ibv_next_poll(cq));
	EXPECT_EQ(IBV_WC_WR_FLUSH_ERR, cq->status);
	EXPECT_EQ(2, cq->wr_id);
	ibv_end_poll(cq);
	EXPECT_TRUE(cq_empty(self->remote.cq));
}
