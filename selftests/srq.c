// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Shared receive queues. */
#include "harness.h"
#include "sgl.h"

#define DEPTH 8
#define PIECE 100

PAIR_FIXTURE(srq)

static void create_srq(FIXTURE_DATA(srq) *self, uint32_t max_sge, enum ibv_qp_type type)
{
	endpoint_create_srq(&self->remote, DEPTH, max_sge);
	RECONNECT(type);
}

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	CHECK(!(errno = ibv_query_srq(srq, &attr)));
	return attr;
}

static int set_limit(struct ibv_srq *srq, uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static int resize(struct ibv_srq *srq, uint32_t max_wr)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = max_wr }, IBV_SRQ_MAX_WR);
}

/* Posts one receive for each piece of the sink in [@first, @end). */
static void post_pieces(FIXTURE_DATA(srq) *self, size_t first, size_t end)
{
	for (size_t i = first; i < end; i++)
		post_recv(&self->remote, buffer_sge(&self->sink, i * PIECE, PIECE), i);
}

/*
 * Sends the pieces [@first, @end) of the source. Returns true if each arrived in its own
 * receive, through @to.
 */
static bool pieces_arrive(FIXTURE_DATA(srq) *self, struct endpoint *from, struct endpoint *to,
			  size_t first, size_t end)
{
	for (size_t i = first; i < end; i++) {
		struct ibv_sge sge = buffer_sge(&self->source, i * PIECE, PIECE);
		struct ibv_wc wc;

		CHECK(post_and_wait(from, make_wr(IBV_WR_SEND, &sge, NULL, 0)) == IBV_WC_SUCCESS);
		wc = await_completion(to->cq);
		CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV);
		CHECK(wc.wr_id == i && wc.qp_num == to->qp->qp_num && wc.byte_len == PIECE);
	}
	return buffer_holds(&self->sink, 0, end * PIECE, 1);
}

#define PIECES_ARRIVE(first, end) pieces_arrive(self, &self->local, &self->remote, first, end)

TEST_F(srq, serves_its_queue_pairs_in_order_as_it_wraps)
{
	struct endpoint from = endpoint_sibling(&self->local), to;

	create_srq(self, 1, IBV_QPT_RC);
	to = endpoint_sibling(&self->remote);
	endpoint_pair(&from, &to, is_iwarp() ? IBV_QPT_RC : IBV_QPT_UC);
	for (size_t i = 0; i < 4 * DEPTH; i += 5) {
		post_pieces(self, i, i + 5);
		ASSERT_TRUE(PIECES_ARRIVE(i, i + 2));
		ASSERT_TRUE(pieces_arrive(self, &from, &to, i + 2, i + 5));
	}
	endpoint_destroy_qp(&from);
	endpoint_destroy_qp(&to);
}

TEST_F(srq, takes_a_datagram_behind_its_grh)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, PIECE);
	struct ibv_wc wc;

	create_srq(self, 1, IBV_QPT_UD);
	post_recv(&self->remote, buffer_sge(&self->sink, 0, GRH_LENGTH + PIECE), 7);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      post_and_wait(&self->local,
				    make_ud_wr(&self->local, &sge, &self->remote.address)));
	wc = await_completion(self->remote.cq);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(7, wc.wr_id);
	EXPECT_EQ(GRH_LENGTH + PIECE, wc.byte_len);
	EXPECT_EQ(self->local.qp->qp_num, wc.src_qp);
	EXPECT_TRUE(wc.wc_flags & IBV_WC_GRH);
	EXPECT_TRUE(pattern_matches(self->sink.data + GRH_LENGTH, PIECE, 1, 0));
}

TEST_F(srq, scatters_to_16_sges_with_the_keys_of_its_own_pd)
{
	struct ibv_pd *pd = ibv_alloc_pd(self->remote.context), *of_queue_pair = self->remote.pd;
	struct sgl list = sgl_new(pd, 0);

	self->remote.pd = pd;
	endpoint_create_srq(&self->remote, DEPTH, EXTENDED_SGE);
	self->remote.pd = of_queue_pair;
	RECONNECT(IBV_QPT_RC);

	ASSERT_EQ(0, try_post_recv(&self->remote, list.sges, EXTENDED_SGE, 0));
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->local, IBV_WR_SEND, &self->source, NULL, list.length));
	ASSERT_EQ(list.length, await_completion(self->remote.cq).byte_len);
	EXPECT_TRUE(sgl_check_and_wipe(&list, 1));

	post_pieces(self, 0, 1);
	ASSERT_STATUS(IBV_WC_REM_OP_ERR,
		      transfer(&self->local, IBV_WR_SEND, &self->source, NULL, PIECE));
	ASSERT_STATUS(IBV_WC_LOC_PROT_ERR, await_completion(self->remote.cq).status);
	EXPECT_TRUE(buffer_untouched(&self->sink));
}

TEST_F(srq, that_is_empty_causes_an_rnr_nak)
{
	self->local.settings.rnr_retry = 0;
	create_srq(self, 1, IBV_QPT_RC);
	post_pieces(self, 0, 1);
	ASSERT_TRUE(PIECES_ARRIVE(0, 1));
	ASSERT_STATUS(IBV_WC_RNR_RETRY_EXC_ERR,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, NULL, NULL, 0)));
}

TEST_F(srq, raises_one_event_each_time_that_it_falls_below_a_limit)
{
	struct ibv_srq *srq;

	create_srq(self, 1, IBV_QPT_RC);
	srq = self->remote.srq;
	post_pieces(self, 0, DEPTH);
	EXPECT_EQ(EINVAL, set_limit(srq, query(srq).max_wr + 1));

	for (size_t taken = 0; taken < DEPTH; taken += 4) {
		ASSERT_EQ(0, set_limit(srq, DEPTH - taken - 1));
		ASSERT_TRUE(PIECES_ARRIVE(taken, taken + 1));
		ASSERT_TRUE(no_async_event(&self->remote));
		EXPECT_EQ(DEPTH - taken - 1, query(srq).srq_limit);

		ASSERT_TRUE(PIECES_ARRIVE(taken + 1, taken + 2));
		ASSERT_TRUE(async_event_is(srq->context, IBV_EVENT_SRQ_LIMIT_REACHED, srq));
		EXPECT_EQ(0, query(srq).srq_limit);

		ASSERT_TRUE(PIECES_ARRIVE(taken + 2, taken + 4));
		ASSERT_TRUE(no_async_event(&self->remote));
	}
}

TEST_F(srq, keeps_its_waiting_receives_when_it_grows_and_shrinks)
{
	struct ibv_srq *srq;

	create_srq(self, 1, IBV_QPT_RC);
	srq = self->remote.srq;
	ASSERT_EQ(DEPTH, query(srq).max_wr);
	/* This leaves the SRQ full, with its WQEs wrapping around the end of the ring. */
	post_pieces(self, 0, 3);
	ASSERT_TRUE(PIECES_ARRIVE(0, 3));
	post_pieces(self, 3, 3 + DEPTH);
	ASSERT_EQ(ENOMEM, try_post_recv(&self->remote, NULL, 0, 0));

	ASSERT_EQ(0, resize(srq, 4 * DEPTH));
	ASSERT_EQ(4 * DEPTH, query(srq).max_wr);
	post_pieces(self, 3 + DEPTH, 3 + 4 * DEPTH);
	EXPECT_EQ(EINVAL, resize(srq, DEPTH));
	ASSERT_TRUE(PIECES_ARRIVE(3, 4 * DEPTH));

	ASSERT_EQ(0, resize(srq, DEPTH));
	post_pieces(self, 3 + 4 * DEPTH, 5 * DEPTH);
	EXPECT_TRUE(PIECES_ARRIVE(4 * DEPTH, 5 * DEPTH));
}

/*
 * The failed QP raises IBV_EVENT_QP_LAST_WQE_REACHED once, and leaves the receives to
 * another QP.
 */
static void expect_last_wqe(struct __test_metadata *_metadata, FIXTURE_DATA(srq) *self)
{
	ASSERT_TRUE(async_event_is(self->remote.context, IBV_EVENT_QP_LAST_WQE_REACHED,
				   self->remote.qp));
	endpoint_set_state(&self->remote, IBV_QPS_ERR);
	ASSERT_TRUE(no_async_event(&self->remote));
	EXPECT_TRUE(cq_empty(self->remote.cq));

	RECONNECT(IBV_QPT_RC);
	EXPECT_TRUE(PIECES_ARRIVE(0, DEPTH));
}

TEST_F(srq, queue_pair_that_is_moved_to_error_reaches_its_last_wqe_once)
{
	create_srq(self, 1, IBV_QPT_RC);
	post_pieces(self, 0, DEPTH);
	endpoint_set_state(&self->remote, IBV_QPS_ERR);
	expect_last_wqe(_metadata, self);
}

TEST_F(srq, queue_pair_that_fails_reaches_its_last_wqe_once)
{
	struct buffer wrong = buffer_alias((uintptr_t)self->sink.data, self->sink.rkey ^ 1);

	create_srq(self, 1, IBV_QPT_RC);
	post_pieces(self, 0, DEPTH);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, WRITE_TO(&wrong));
	ASSERT_TRUE(async_event_is(self->remote.context, IBV_EVENT_QP_ACCESS_ERR, self->remote.qp));
	expect_last_wqe(_metadata, self);
}

TEST_F(srq, replaces_the_receive_queue_and_outlasts_its_queue_pairs)
{
	struct ibv_recv_wr wr = {}, *bad;

	create_srq(self, 1, IBV_QPT_RC);
	EXPECT_EQ(EINVAL, ibv_post_recv(self->remote.qp, &wr, &bad));
	ASSERT_EQ(EBUSY, ibv_destroy_srq(self->remote.srq));
	post_pieces(self, 0, 2);
	EXPECT_TRUE(PIECES_ARRIVE(0, 1));

	endpoint_destroy_qp(&self->remote);
	EXPECT_EQ(0, ibv_destroy_srq(self->remote.srq));
}
