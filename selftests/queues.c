// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Extended work queues: long SGE lists, inline data, queues of depth 0, and the SQD state. */
#include "harness.h"
#include "sgl.h"

PAIR_FIXTURE(queues)

static void use_extended_limits(FIXTURE_DATA(queues) *self)
{
	self->local.cap.max_send_sge = EXTENDED_SGE;
	self->local.cap.max_inline_data = EXTENDED_INLINE;
	self->remote.cap.max_recv_sge = EXTENDED_SGE;
	RECONNECT(IBV_QPT_RC);
}

static enum ibv_wc_status perform_list(FIXTURE_DATA(queues) *self, enum ibv_wr_opcode opcode,
				       struct sgl *list)
{
	struct ibv_send_wr wr = make_wr(opcode, list->sges, &self->sink, 0);

	wr.num_sge = EXTENDED_SGE;
	return post_and_wait(&self->local, wr);
}

TEST_F(queues, send_goes_from_16_sges_to_16_others_as_the_queues_wrap)
{
	struct sgl from = sgl_new(self->local.pd, 0), to = sgl_new(self->remote.pd, 5);

	self->local.cap.max_send_wr = self->remote.cap.max_recv_wr = 2;
	use_extended_limits(self);
	for (int seed = 0; seed < 5; seed++) {
		sgl_fill(&from, seed);
		ASSERT_EQ(0, try_post_recv(&self->remote, to.sges, EXTENDED_SGE, 0));
		ASSERT_STATUS(IBV_WC_SUCCESS, perform_list(self, IBV_WR_SEND, &from));
		ASSERT_EQ(to.length, await_completion(self->remote.cq).byte_len);
		ASSERT_TRUE(sgl_check_and_wipe(&to, seed));
	}
}

TEST_F(queues, write_gathers_and_read_scatters_16_sges)
{
	struct sgl from = sgl_new(self->local.pd, 0), to = sgl_new(self->local.pd, 9);

	EXPECT_EQ(EXTENDED_SGE, device_attributes(self->local.context).orig_attr.max_sge_rd);
	use_extended_limits(self);
	sgl_fill(&from, 2);
	ASSERT_STATUS(IBV_WC_SUCCESS, perform_list(self, IBV_WR_RDMA_WRITE, &from));
	ASSERT_TRUE(buffer_holds(&self->sink, 0, from.length, 2));
	ASSERT_STATUS(IBV_WC_SUCCESS, perform_list(self, IBV_WR_RDMA_READ, &to));
	EXPECT_TRUE(sgl_check_and_wipe(&to, 2));
}

TEST_F(queues, bad_last_sge_stops_a_whole_read_and_fails_a_receive)
{
	struct sgl local_sgl = sgl_new(self->local.pd, 0), remote_sgl = sgl_new(self->remote.pd, 0);

	local_sgl.sges[EXTENDED_SGE - 1].lkey ^= 1;
	remote_sgl.sges[EXTENDED_SGE - 1].lkey ^= 1;
	buffer_fill(&self->sink, 0, PAIR_LENGTH, 2);
	use_extended_limits(self);
	ASSERT_STATUS(IBV_WC_LOC_PROT_ERR, perform_list(self, IBV_WR_RDMA_READ, &local_sgl));
	EXPECT_TRUE(buffer_untouched(&local_sgl.buffer));

	use_extended_limits(self);
	ASSERT_EQ(0, try_post_recv(&self->remote, remote_sgl.sges, EXTENDED_SGE, 0));
	ASSERT_STATUS(IBV_WC_REM_OP_ERR,
		      transfer(&self->local, IBV_WR_SEND, &self->source, NULL, remote_sgl.length));
	ASSERT_STATUS(IBV_WC_LOC_PROT_ERR, await_completion(self->remote.cq).status);
	EXPECT_TRUE(guard_intact((uint8_t *)remote_sgl.sges[EXTENDED_SGE - 1].addr,
				 remote_sgl.sges[EXTENDED_SGE - 1].length));
}

TEST_F(queues, most_inline_data_is_copied_while_posting_and_more_is_einval)
{
	uint8_t bytes[EXTENDED_INLINE + 1];
	struct ibv_sge sge = { .addr = (uintptr_t)bytes, .length = sizeof(bytes) };
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0), *bad;

	use_extended_limits(self);
	wr.send_flags |= IBV_SEND_INLINE;
	pattern_store(bytes, sizeof(bytes), 2, 0);
	ASSERT_EQ(EINVAL, ibv_post_send(self->local.qp, &wr, &bad));
	sge.length = EXTENDED_INLINE;
	post_send(&self->local, &wr);
	explicit_bzero(bytes, sizeof(bytes));

	post_recv(&self->remote, buffer_sge(&self->sink, 0, PAIR_LENGTH), 0);
	ASSERT_EQ(EXTENDED_INLINE, await_completion(self->remote.cq).byte_len);
	EXPECT_TRUE(buffer_holds(&self->sink, 0, EXTENDED_INLINE, 2));
}

/* The guarantee for the last byte is weaker than any that ibv_query_qp_data_in_order() reports. */
TEST_F(queues, last_byte_of_a_write_is_the_only_one_in_order)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND };
	struct ibv_sge sge = buffer_sge(&self->source, 0, PAIR_LENGTH);
	struct ibv_send_wr wr = make_wr(IBV_WR_RDMA_WRITE, &sge, &self->sink, 0);
	double until = deadline();

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		EXPECT_EQ(0, ibv_query_qp_data_in_order(self->remote.qp, opcodes[i], 0));
		EXPECT_EQ(0, ibv_query_qp_data_in_order(self->remote.qp, opcodes[i],
							IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS));
	}

	ASSERT_NE(GUARD, self->source.data[PAIR_LENGTH - 1]);
	post_send(&self->local, &wr);
	while (__atomic_load_n(&self->sink.data[PAIR_LENGTH - 1], __ATOMIC_ACQUIRE) == GUARD)
		CHECK(!expired(until));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
}

static struct ibv_qp_attr query(struct endpoint *endpoint)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(!(errno = ibv_query_qp(endpoint->qp, &attr, IBV_QP_STATE | IBV_QP_CAP, &init)));
	return attr;
}

TEST_F(queues, send_only_qp_works_with_a_receive_only_qp)
{
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, NULL, NULL, 0), *bad;

	self->local.cap.max_recv_wr = self->local.cap.max_recv_sge = 0;
	self->remote.cap = (struct ibv_qp_cap){ .max_recv_wr = 1, .max_recv_sge = 1 };
	RECONNECT(IBV_QPT_RC);
	EXPECT_EQ(0, query(&self->local).cap.max_recv_wr);
	EXPECT_EQ(0, query(&self->remote).cap.max_send_wr);
	EXPECT_EQ(ENOMEM, try_post_recv(&self->local, NULL, 0, 0));
	EXPECT_EQ(ENOMEM, ibv_post_send(self->remote.qp, &wr, &bad));

	post_recv(&self->remote, buffer_sge(&self->sink, 0, PAIR_LENGTH), 0);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->local, IBV_WR_SEND, &self->source, NULL, PAIR_LENGTH));
	ASSERT_EQ(PAIR_LENGTH, await_completion(self->remote.cq).byte_len);
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
}

TEST_F(queues, qp_without_queues_serves_writes_and_reads_but_no_send)
{
	self->local.settings.rnr_retry = 0;
	self->remote.cap = (struct ibv_qp_cap){};
	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
	buffer_wipe(&self->source);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->local, IBV_WR_RDMA_READ, &self->source,
					       &self->sink, PAIR_LENGTH));
	EXPECT_TRUE(buffer_holds(&self->source, 0, PAIR_LENGTH, 1));
	ASSERT_STATUS(IBV_WC_RNR_RETRY_EXC_ERR,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, NULL, NULL, 0)));
}

TEST_F(queues, draining_finishes_what_has_started_and_holds_back_the_rest)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, PAIR_LENGTH);
	struct ibv_send_wr started = make_wr(IBV_WR_SEND, NULL, NULL, 0);
	struct ibv_send_wr held = make_wr(IBV_WR_RDMA_WRITE, &sge, &self->sink, 0);
	uint64_t rnr_naks = port_counter("rnr_naks_received");

	post_send(&self->local, &started);
	AWAIT(port_counter("rnr_naks_received") > rnr_naks);
	endpoint_modify_to_sqd(&self->local);
	post_send(&self->local, &held);
	ASSERT_TRUE(no_async_event(&self->local));
	EXPECT_TRUE(query(&self->local).sq_draining);

	post_recv(&self->remote, (struct ibv_sge){}, 0);
	ASSERT_TRUE(async_event_is(self->local.context, IBV_EVENT_SQ_DRAINED, self->local.qp));
	ASSERT_EQ(started.wr_id, await_completion(self->local.cq).wr_id);
	ASSERT_TRUE(no_async_event(&self->local));
	EXPECT_EQ(IBV_QPS_SQD, query(&self->local).qp_state);
	EXPECT_FALSE(query(&self->local).sq_draining);
	EXPECT_TRUE(cq_empty(self->local.cq));
	EXPECT_TRUE(buffer_untouched(&self->sink));

	endpoint_set_state(&self->local, IBV_QPS_RTS);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
}

TEST_F(queues, drained_queue_pair_still_responds_and_takes_new_attributes)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .rnr_retry = 0 };

	endpoint_set_state(&self->remote, IBV_QPS_SQD);
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
	/* The transition to SQD did not request an event. */
	EXPECT_TRUE(no_async_event(&self->remote));

	ASSERT_EQ(0, ibv_modify_qp(self->remote.qp, &attr, IBV_QP_STATE | IBV_QP_RNR_RETRY));
	endpoint_set_state(&self->remote, IBV_QPS_RTS);
	ASSERT_STATUS(IBV_WC_RNR_RETRY_EXC_ERR,
		      post_and_wait(&self->remote, make_wr(IBV_WR_SEND, NULL, NULL, 0)));
}
