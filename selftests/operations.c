// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Immediate data, inline data, atomics, and the order in which work requests execute. */
#include "harness.h"

#define IMMEDIATE htobe32(0x01020384)

CONNECTED_FIXTURE(operations)

static void deliver_immediate(struct __test_metadata *_metadata, FIXTURE_DATA(operations) *self,
			      enum ibv_wr_opcode opcode, size_t length)
{
	struct buffer source = buffer_new(self->local.pd, length + 1, 5, 0);
	struct buffer sink = peer_buffer(&self->peer, length + 1, 9, ACCESS_ALL);
	struct buffer spare = peer_buffer(&self->peer, PAGE, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, length);
	struct ibv_send_wr wr = make_wr(opcode, &sge, &sink, 0);
	bool is_send = opcode == IBV_WR_SEND_WITH_IMM;
	struct ibv_wc wc;

	/* An RDMA write with immediate data consumes a receive, but leaves its buffer unchanged. */
	peer_post_recv(&self->peer, is_send ? buffer_sge(&sink, 0, sink.length) :
					      buffer_sge(&spare, 0, spare.length), length);
	buffer_fill(&source, 0, length, 1);
	wr.imm_data = IMMEDIATE;
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));

	wc = peer_completion(&self->peer);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, wc.opcode);
	/* Soft-RoCE sets IBV_WC_GRH in every receive completion. */
	EXPECT_EQ(IBV_WC_WITH_IMM | (peer_is_soft_roce(&self->peer) ? IBV_WC_GRH : 0), wc.wc_flags);
	EXPECT_EQ(IMMEDIATE, wc.imm_data);
	EXPECT_EQ(length, wc.wr_id);
	EXPECT_EQ(length, wc.byte_len);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, length, 1));
	EXPECT_TRUE(peer_untouched(&self->peer, &spare));
}

TEST_F(operations, send_delivers_immediate_data)
{
	deliver_immediate(_metadata, self, IBV_WR_SEND_WITH_IMM, 0);
	deliver_immediate(_metadata, self, IBV_WR_SEND_WITH_IMM, 100);
	deliver_immediate(_metadata, self, IBV_WR_SEND_WITH_IMM, 10001);
}

TEST_F(operations, write_delivers_immediate_data)
{
	deliver_immediate(_metadata, self, IBV_WR_RDMA_WRITE_WITH_IMM, 0);
	deliver_immediate(_metadata, self, IBV_WR_RDMA_WRITE_WITH_IMM, 100);
	deliver_immediate(_metadata, self, IBV_WR_RDMA_WRITE_WITH_IMM, 10001);
}

/* Posts WQEs of every size, for several laps of the send queue, so that some wrap at its end. */
static void deliver_inline(struct __test_metadata *_metadata, FIXTURE_DATA(operations) *self,
			   enum ibv_wr_opcode opcode)
{
	struct buffer sink = peer_buffer(&self->peer, PAGE, 0, ACCESS_ALL);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	ASSERT_EQ(0, ibv_query_qp(self->local.qp, &attr, IBV_QP_CAP, &init));
	ASSERT_GE(init.cap.max_inline_data, MAX_INLINE);
	ASSERT_LE(init.cap.max_inline_data, PAGE);

	for (size_t length = 0; length <= init.cap.max_inline_data; length++) {
		uint8_t bytes[PAGE];
		struct ibv_sge halves[] = {
			{ .addr = (uintptr_t)bytes, .length = length / 2 },
			{ .addr = (uintptr_t)bytes + length / 2, .length = length - length / 2 },
		};
		struct ibv_send_wr wr = make_wr(opcode, halves, &sink, 0);

		wr.num_sge = ARRAY_SIZE(halves);
		wr.send_flags |= IBV_SEND_INLINE;
		pattern_store(bytes, length, length, 0);
		post_send(&self->local, &wr);
		explicit_bzero(bytes, length);

		/*
		 * The send can arrive only after the source was cleared, so it must have
		 * been copied.
		 */
		if (opcode != IBV_WR_RDMA_WRITE) {
			peer_post_recv(&self->peer, buffer_sge(&sink, 0, PAGE), 0);
			ASSERT_EQ(length, peer_completion(&self->peer).byte_len);
		}
		ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
		ASSERT_TRUE(peer_holds(&self->peer, &sink, 0, length, length));
	}
}

TEST_F(operations, inline_send_is_copied_while_posting)
{
	deliver_inline(_metadata, self, IBV_WR_SEND);
}

TEST_F(operations, inline_write_is_copied_while_posting)
{
	deliver_inline(_metadata, self, IBV_WR_RDMA_WRITE);
}

/* Performs an atomic operation on the peer's word, and returns the previous value. */
static uint64_t atomic(struct endpoint *local, const struct buffer *word,
		       enum ibv_wr_opcode opcode, uint64_t operand, uint64_t swap)
{
	struct buffer result = buffer_new(local->pd, 8, 8, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = buffer_sge(&result, 0, 8);
	struct ibv_send_wr wr = make_wr(opcode, &sge, word, 0);
	struct ibv_wc wc;
	uint64_t before;

	wr.wr.atomic.compare_add = operand;
	wr.wr.atomic.swap = swap;
	post_send(local, &wr);
	wc = await_completion(local->cq);
	CHECK(wc.status == IBV_WC_SUCCESS);
	CHECK(wc.opcode == (opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP :
								   IBV_WC_FETCH_ADD));
	memcpy(&before, result.data, 8);
	memset(result.data, GUARD, 8);
	CHECK(buffer_untouched(&result));
	buffer_free(&result);
	return before;
}

static uint64_t pattern_number(uint64_t seed)
{
	uint64_t number;

	pattern_store((uint8_t *)&number, 8, seed, 0);
	return number;
}

TEST_F(operations, fetch_and_add_returns_the_old_value_and_stores_the_sum)
{
	struct buffer word = peer_buffer(&self->peer, 8, PAGE - 8, ACCESS_ALL);
	uint64_t first = pattern_number(1), second = pattern_number(2);

	peer_fill(&self->peer, &word, 0, 8, 1);
	EXPECT_EQ(first, atomic(&self->local, &word, IBV_WR_ATOMIC_FETCH_AND_ADD, second - first, 0));
	EXPECT_TRUE(peer_holds(&self->peer, &word, 0, 8, 2));

	/* One of the two sums overflows. */
	EXPECT_EQ(second, atomic(&self->local, &word, IBV_WR_ATOMIC_FETCH_AND_ADD, first - second, 0));
	EXPECT_TRUE(peer_holds(&self->peer, &word, 0, 8, 1));
}

TEST_F(operations, compare_and_swap_stores_only_on_a_match)
{
	struct buffer word = peer_buffer(&self->peer, 8, 16, ACCESS_ALL);
	uint64_t old = pattern_number(1), new = pattern_number(2);

	peer_fill(&self->peer, &word, 0, 8, 1);
	EXPECT_EQ(old, atomic(&self->local, &word, IBV_WR_ATOMIC_CMP_AND_SWP, old ^ 1UL << 63, new));
	EXPECT_TRUE(peer_holds(&self->peer, &word, 0, 8, 1));
	EXPECT_EQ(old, atomic(&self->local, &word, IBV_WR_ATOMIC_CMP_AND_SWP, old, new));
	EXPECT_TRUE(peer_holds(&self->peer, &word, 0, 8, 2));
}

TEST_F(operations, pipelined_atomics_each_run_once_in_order)
{
	struct buffer word = peer_buffer(&self->peer, 8, 0, ACCESS_ALL);
	struct buffer results = buffer_new(self->local.pd, 8 * QUEUE_DEPTH, 0, ACCESS_ALL);
	uint64_t start = pattern_number(1), end;

	peer_fill(&self->peer, &word, 0, 8, 1);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		struct ibv_sge sge = buffer_sge(&results, 8 * i, 8);
		struct ibv_send_wr wr = make_wr(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, &word, 0);

		post_send(&self->local, &wr);
	}
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
		ASSERT_EQ(start + i, ((uint64_t *)results.data)[i]);
	}
	peer_peek(&self->peer, &word, 0, &end, 8);
	EXPECT_EQ(start + QUEUE_DEPTH, end);
}

TEST_F(operations, fenced_write_waits_for_an_earlier_read)
{
	struct buffer source = peer_buffer(&self->peer, MIB, 1, ACCESS_ALL);
	struct buffer sink = peer_buffer(&self->peer, MIB, 2, ACCESS_ALL);
	struct buffer relay = buffer_new(self->local.pd, MIB, 3, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&relay, 0, MIB);
	struct ibv_send_wr read = make_wr(IBV_WR_RDMA_READ, &sge, &source, 0);
	struct ibv_send_wr write = make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0);
	struct ibv_wc wc;

	peer_fill(&self->peer, &source, 0, MIB, 1);
	read.send_flags = 0;
	read.next = &write;
	write.send_flags |= IBV_SEND_FENCE;
	post_send(&self->local, &read);

	wc = await_completion(self->local.cq);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(write.wr_id, wc.wr_id);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, MIB, 1));
}

/* The test posts more WQEBBs than the send queue's 16-bit indices can count. */
TEST_F(operations, unsignaled_writes_complete_silently_as_indices_wrap)
{
	enum { BATCH = QUEUE_DEPTH / 2, COUNT = 1100 * BATCH, PIECE = 3 };
	struct buffer source = buffer_new(self->local.pd, COUNT * PIECE, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, COUNT * PIECE, 1, ACCESS_ALL);

	buffer_fill(&source, 0, source.length, 1);
	for (size_t first = 0; first < COUNT; first += BATCH) {
		struct ibv_send_wr wrs[BATCH];
		struct ibv_sge sges[BATCH];
		struct ibv_wc wc;

		for (size_t i = 0; i < BATCH; i++) {
			bool last = i == BATCH - 1;

			sges[i] = buffer_sge(&source, (first + i) * PIECE, PIECE);
			wrs[i] = make_wr(IBV_WR_RDMA_WRITE, &sges[i], &sink, (first + i) * PIECE);
			wrs[i].wr_id = first + i;
			wrs[i].send_flags = last ? IBV_SEND_SIGNALED : 0;
			wrs[i].next = last ? NULL : &wrs[i + 1];
		}
		post_send(&self->local, wrs);
		wc = await_completion(self->local.cq);
		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		ASSERT_EQ(first + BATCH - 1, wc.wr_id);
	}
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, sink.length, 1));
}

TEST_F(operations, sends_fill_receives_in_order_as_the_queues_wrap)
{
	enum { COUNT = 5 * QUEUE_DEPTH, PIECE = 301 };
	struct buffer source = peer_buffer(&self->peer, COUNT * PIECE, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, COUNT * PIECE, 1, ACCESS_ALL);

	peer_fill(&self->peer, &source, 0, source.length, 1);
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		post_recv(&self->local, buffer_sge(&sink, i * PIECE, PIECE), i);

	for (size_t i = 0, next = QUEUE_DEPTH; i < COUNT; i++, next++) {
		struct ibv_sge sge = buffer_sge(&source, i * PIECE, PIECE);

		ASSERT_STATUS(IBV_WC_SUCCESS,
			      peer_post_and_wait(&self->peer, make_wr(IBV_WR_SEND, &sge, NULL, 0)));
		ASSERT_EQ(i, await_completion(self->local.cq).wr_id);
		if (next < COUNT)
			post_recv(&self->local, buffer_sge(&sink, next * PIECE, PIECE), next);
	}
	EXPECT_TRUE(buffer_holds(&sink, 0, sink.length, 1));
}
