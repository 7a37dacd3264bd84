// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The statuses and events at each end of an extended connection. A responder reports an
 * error in the receive completion that it concerns, and by an asynchronous event only if
 * there is none.
 */
#include "harness.h"

PAIR_FIXTURE(errors)

#define EXPECT_ONE_EVENT(type)							\
	do {									\
		ASSERT_TRUE(async_event_is(self->remote.context, type, self->remote.qp)); \
		EXPECT_TRUE(no_async_event(&self->remote));			\
		EXPECT_TRUE(no_async_event(&self->local));			\
	} while (0)

TEST_F(errors, first_packet_in_rtr_establishes_communication)
{
	/* A QP in RTS raises no IBV_EVENT_COMM_EST. */
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
	ASSERT_TRUE(no_async_event(&self->remote));

	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		endpoint_create_qp(&self->local, type);
		endpoint_create_qp(&self->remote, type);
		endpoint_connect(&self->local, &self->remote.address);
		endpoint_modify_to_rtr(&self->remote, &self->local.address);
		ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
		ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
		EXPECT_ONE_EVENT(IBV_EVENT_COMM_EST);
	}
}

TEST_F(errors, refused_access_is_an_access_error_event)
{
	self->sink.rkey ^= 1;
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, WRITE_TO(&self->sink));
	EXPECT_ONE_EVENT(IBV_EVENT_QP_ACCESS_ERR);
	EXPECT_EQ(IBV_QPS_ERR, endpoint_state(&self->remote));
}

TEST_F(errors, invalid_request_is_a_request_error_event)
{
	self->sink.data += 4;
	ASSERT_STATUS(IBV_WC_REM_INV_REQ_ERR, transfer(&self->local, IBV_WR_ATOMIC_FETCH_AND_ADD,
						       &self->source, &self->sink, 8));
	EXPECT_ONE_EVENT(IBV_EVENT_QP_REQ_ERR);
	EXPECT_EQ(IBV_QPS_ERR, endpoint_state(&self->remote));
}

/* Posts a receive of 100 bytes and then @wr, and expects the given status at each end. */
static void expect_failed_receive(struct __test_metadata *_metadata, FIXTURE_DATA(errors) *self,
				  struct ibv_send_wr wr, enum ibv_wc_status at_requester,
				  enum ibv_wc_status at_responder)
{
	post_recv(&self->remote, buffer_sge(&self->sink, 0, 100), 0);
	ASSERT_STATUS(at_requester, post_and_wait(&self->local, wr));
	ASSERT_STATUS(at_responder, await_completion(self->remote.cq).status);
	EXPECT_TRUE(no_async_event(&self->remote));
	EXPECT_TRUE(buffer_untouched(&self->sink));
	EXPECT_EQ(IBV_QPS_ERR, endpoint_state(&self->remote));
}

TEST_F(errors, refused_write_with_immediate_data_fails_its_receive)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, 100);

	self->sink.rkey ^= 1;
	expect_failed_receive(_metadata, self,
			      make_wr(IBV_WR_RDMA_WRITE_WITH_IMM, &sge, &self->sink, 0),
			      IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR);
}

TEST_F(errors, send_that_is_too_long_fails_its_receive)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, 101);

	expect_failed_receive(_metadata, self, make_wr(IBV_WR_SEND, &sge, NULL, 0),
			      IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR);
}

TEST_F(errors, ordinary_mr_cannot_be_invalidated)
{
	struct ibv_send_wr wr = make_wr(IBV_WR_LOCAL_INV, NULL, NULL, 0);

	wr.invalidate_rkey = self->sink.rkey;
	ASSERT_STATUS(IBV_WC_MW_BIND_ERR, post_and_wait(&self->remote, wr));

	RECONNECT(IBV_QPT_RC);
	wr.opcode = IBV_WR_SEND_WITH_INV;
	expect_failed_receive(_metadata, self, wr, IBV_WC_REM_ACCESS_ERR, IBV_WC_MW_BIND_ERR);

	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
}
