// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Work requests that are built with struct ibv_qp_ex, the only way to post ATOMIC_WRITE and
 * FLUSH.
 */
#include "harness.h"
#include "sgl.h"

#define LENGTH 100
#define FLUSHABLE (ACCESS_ALL | IBV_ACCESS_FLUSH_GLOBAL)

CONNECTED_FIXTURE(qp_ex, REQUIRE_EXTENDED())

/* Reconnects with a local QP that supports @operations, and calls ibv_wr_start() on it. */
static struct ibv_qp_ex *start(FIXTURE_DATA(qp_ex) *self, uint64_t operations)
{
	struct settings settings = self->local.settings;
	struct ibv_qp_ex *qp;

	settings.access = FLUSHABLE;
	self->local.send_ops = operations;
	self->local.cap.max_send_sge = EXTENDED_SGE;
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, settings);
	CHECK(qp = ibv_qp_to_qp_ex(self->local.qp));
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

/* Returns the status of the next completion, which must have @opcode if it is a success. */
static enum ibv_wc_status next_status(FIXTURE_DATA(qp_ex) *self, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = await_completion(self->local.cq);

	CHECK(wc.status || wc.opcode == opcode);
	return wc.status;
}

TEST_F(qp_ex, batch_of_different_requests_runs_in_order)
{
	struct sgl from = sgl_new(self->local.pd, 0), to = sgl_new(self->local.pd, 3);
	struct buffer remote_buf = peer_buffer(&self->peer, from.length, 0, ACCESS_ALL);
	struct buffer inbox = peer_buffer(&self->peer, LENGTH, 0, ACCESS_ALL);
	struct ibv_qp_ex *qp = start(self, IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
					   IBV_QP_EX_WITH_SEND_WITH_IMM);
	uint8_t bytes[MAX_INLINE];
	struct ibv_data_buf halves[] = { { bytes, 33 }, { bytes + 33, MAX_INLINE - 33 } };

	peer_post_recv(&self->peer, buffer_sge(&inbox, 0, LENGTH), 0);
	sgl_fill(&from, 1);
	pattern_store(bytes, MAX_INLINE, 2, 0);

	ibv_wr_rdma_write(qp, remote_buf.rkey, (uintptr_t)remote_buf.data);
	ibv_wr_set_sge_list(qp, EXTENDED_SGE, from.sges);
	ibv_wr_rdma_read(qp, remote_buf.rkey, (uintptr_t)remote_buf.data);
	ibv_wr_set_sge_list(qp, EXTENDED_SGE, to.sges);
	ibv_wr_send_imm(qp, htobe32(7));
	ibv_wr_set_inline_data_list(qp, ARRAY_SIZE(halves), halves);
	explicit_bzero(bytes, MAX_INLINE);
	ASSERT_EQ(0, ibv_wr_complete(qp));

	ASSERT_STATUS(IBV_WC_SUCCESS, next_status(self, IBV_WC_RDMA_WRITE));
	ASSERT_STATUS(IBV_WC_SUCCESS, next_status(self, IBV_WC_RDMA_READ));
	ASSERT_STATUS(IBV_WC_SUCCESS, next_status(self, IBV_WC_SEND));
	EXPECT_TRUE(sgl_check_and_wipe(&to, 1));
	EXPECT_EQ(htobe32(7), peer_completion(&self->peer).imm_data);
	EXPECT_TRUE(peer_holds(&self->peer, &inbox, 0, MAX_INLINE, 2));
}

TEST_F(qp_ex, batch_that_is_aborted_or_has_a_fault_posts_nothing)
{
	struct buffer source = buffer_new(self->local.pd, PAGE, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, PAGE, 0, ACCESS_ALL);
	struct ibv_qp_ex *qp = start(self, IBV_QP_EX_WITH_RDMA_WRITE);

	buffer_fill(&source, 0, PAGE, 1);
	ibv_wr_rdma_write(qp, sink.rkey, (uintptr_t)sink.data);
	ibv_wr_set_sge(qp, source.lkey, (uintptr_t)source.data, PAGE);
	ibv_wr_abort(qp);

	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, sink.rkey, (uintptr_t)sink.data);
	ibv_wr_set_sge(qp, source.lkey, (uintptr_t)source.data, PAGE);
	ibv_wr_rdma_write(qp, sink.rkey, (uintptr_t)sink.data);
	ibv_wr_set_inline_data(qp, source.data, EXTENDED_INLINE + 1);
	EXPECT_EQ(EINVAL, ibv_wr_complete(qp));

	ibv_wr_start(qp);
	qp->wr_id = 42;
	ibv_wr_rdma_write(qp, sink.rkey, (uintptr_t)sink.data);
	ibv_wr_set_sge(qp, source.lkey, (uintptr_t)source.data, LENGTH);
	ASSERT_EQ(0, ibv_wr_complete(qp));
	ASSERT_EQ(42, await_completion(self->local.cq).wr_id);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, LENGTH, 1));
}

static enum ibv_wc_status atomic_write(FIXTURE_DATA(qp_ex) *self, const struct buffer *to,
				       size_t offset)
{
	struct ibv_qp_ex *qp = start(self, IBV_QP_EX_WITH_ATOMIC_WRITE);
	uint8_t word[8];

	pattern_store(word, 8, 1, 0);
	ibv_wr_atomic_write(qp, to->rkey, (uintptr_t)to->data + offset, word);
	CHECK(!(errno = ibv_wr_complete(qp)));
	return next_status(self, IBV_WC_ATOMIC_WRITE);
}

TEST_F(qp_ex, atomic_write_stores_one_aligned_word_in_a_writable_mr)
{
	struct buffer words = peer_buffer(&self->peer, 24, 0, ACCESS_ALL & ~IBV_ACCESS_REMOTE_ATOMIC);
	struct buffer unwritable = peer_buffer(&self->peer, 24, 0,
					       ACCESS_ALL & ~IBV_ACCESS_REMOTE_WRITE);

	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, atomic_write(self, &unwritable, 8));
	EXPECT_TRUE(peer_untouched(&self->peer, &unwritable));
	ASSERT_STATUS(IBV_WC_REM_INV_REQ_ERR, atomic_write(self, &words, 4));
	ASSERT_STATUS(IBV_WC_SUCCESS, atomic_write(self, &words, 8));
	EXPECT_TRUE(peer_holds(&self->peer, &words, 8, 8, 1));
}

/* Writes LENGTH bytes to @sink unsignaled, and then posts a FLUSH of @length bytes. */
static enum ibv_wc_status flush(FIXTURE_DATA(qp_ex) *self, const struct buffer *sink,
				size_t length, int placement, int selectivity)
{
	struct ibv_qp_ex *qp = start(self, IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_FLUSH);
	struct buffer source = buffer_new(self->local.pd, LENGTH, 0, 0);
	enum ibv_wc_status status;

	peer_wipe(&self->peer, sink);
	buffer_fill(&source, 0, LENGTH, 1);
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, sink->rkey, (uintptr_t)sink->data);
	ibv_wr_set_sge(qp, source.lkey, (uintptr_t)source.data, LENGTH);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(qp, sink->rkey, (uintptr_t)sink->data, length, placement, selectivity);
	CHECK(!(errno = ibv_wr_complete(qp)));

	status = next_status(self, IBV_WC_FLUSH);
	CHECK(peer_holds(&self->peer, sink, 0, LENGTH, 1));
	return status;
}

TEST_F(qp_ex, flush_makes_a_range_or_an_mr_visible)
{
	struct buffer sink = peer_buffer(&self->peer, LENGTH, 0, FLUSHABLE);

	ASSERT_STATUS(IBV_WC_SUCCESS, flush(self, &sink, LENGTH, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE));
	ASSERT_STATUS(IBV_WC_SUCCESS, flush(self, &sink, 1, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR));
}

TEST_F(qp_ex, flush_beyond_what_the_mr_grants_is_refused)
{
	struct buffer sink = peer_buffer(&self->peer, LENGTH, 0, FLUSHABLE);
	struct buffer plain = peer_buffer(&self->peer, LENGTH, 0, ACCESS_ALL);

	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      flush(self, &plain, LENGTH, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE));
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      flush(self, &sink, LENGTH + 1, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE));
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      flush(self, &sink, LENGTH, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE));
}
