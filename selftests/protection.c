// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A work request with a wrong key, range, access flag or PD fails and changes no memory.
 * The base interface reports each such error at the requester as a local or a remote access
 * error.
 */
#include "harness.h"

/* A message has several packets, so that a check made too late would let some through. */
#define LENGTH prevalidated_length(3 * PAGE + 8)

CONNECTED_FIXTURE(protection)

enum fault { NO_FAULT, WRONG_KEY, UNKNOWN_KEY, STALE_KEY, TOO_LOW, TOO_HIGH, WRAPS, NO_ACCESS_FLAG,
	     OTHER_PD };

/* The memory reference that has the fault: the request's SGE, its rkey, or the receive's SGE. */
enum side { LOCAL, REMOTE, RECEIVE };

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

/* Returns all access flags except the one that @opcode needs. */
static int all_but_needed(enum ibv_wr_opcode opcode, enum side side)
{
	/* Remote writes and atomics cannot be allowed without local writes. */
	if (side != REMOTE)
		return IBV_ACCESS_REMOTE_READ;
	if (is_atomic(opcode))
		return ACCESS_ALL & ~IBV_ACCESS_REMOTE_ATOMIC;
	if (opcode == IBV_WR_RDMA_READ)
		return ACCESS_ALL & ~IBV_ACCESS_REMOTE_READ;
	return ACCESS_ALL & ~IBV_ACCESS_REMOTE_WRITE;
}

/* Returns a copy of @buffer with @fault in its address or keys. @step keeps atomics aligned. */
static struct buffer with_fault(struct buffer buffer, enum fault fault, size_t step)
{
	uint32_t flip = fault == WRONG_KEY ? 0x01 : fault == UNKNOWN_KEY ? 0x7f000000 : 0;

	buffer.lkey ^= flip;
	buffer.rkey ^= flip;
	if (fault == TOO_LOW)
		buffer.data -= step;
	else if (fault == TOO_HIGH)
		buffer.data += step;
	else if (fault == WRAPS)
		buffer.data = (uint8_t *)-step;
	return buffer;
}

static void attempt(struct __test_metadata *_metadata, FIXTURE_DATA(protection) *self,
		    enum ibv_wr_opcode opcode, enum side side, enum fault fault)
{
	/* A receive accepts the packets that fit before it fails, so this message has only one. */
	size_t whole = side == RECEIVE && fault == TOO_HIGH ? 200 : LENGTH;
	size_t length = is_atomic(opcode) ? 8 : whole, step = is_atomic(opcode) ? 8 : 1;
	int access = fault == NO_ACCESS_FLAG ? all_but_needed(opcode, side) : ACCESS_ALL;
	bool outbound = opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE;
	struct buffer local = buffer_map(length, 64);
	struct buffer remote = peer_buffer(&self->peer, length, 128,
					   side == LOCAL ? ACCESS_ALL : access);
	struct buffer local_ref, remote_ref;
	enum ibv_wc_status status;
	struct ibv_sge sge;

	if (side == LOCAL) {
		buffer_register(&local, fault == OTHER_PD ? ibv_alloc_pd(self->local.context) :
							    self->local.pd, access);
		if (fault == STALE_KEY)
			buffer_deregister(&local);
	} else {
		buffer_register(&local, self->local.pd, ACCESS_ALL);
		if (fault == OTHER_PD)
			peer_move_to_other_pd(&self->peer, &remote);
		if (fault == STALE_KEY)
			peer_deregister(&self->peer, &remote);
	}
	local_ref = with_fault(local, side == LOCAL ? fault : NO_FAULT, step);
	remote_ref = with_fault(remote, side == LOCAL ? NO_FAULT : fault, step);

	if (outbound)
		buffer_fill(&local, 0, length, 1);
	else
		peer_fill(&self->peer, &remote, 0, length, 1);

	/* An earlier attempt has put the QPs in the error state. */
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	if (opcode == IBV_WR_SEND)
		peer_post_recv(&self->peer, buffer_sge(&remote_ref, 0, length), 0);
	sge = buffer_sge(&local_ref, 0, length);
	status = post_and_wait(&self->local, make_wr(opcode, &sge, &remote_ref, 0));

	if (fault == NO_FAULT) {
		ASSERT_STATUS(IBV_WC_SUCCESS, status);
		ASSERT_TRUE(buffer_holds(&local, 0, length, 1));
		ASSERT_TRUE(is_atomic(opcode) || peer_holds(&self->peer, &remote, 0, length, 1));
		return;
	}

	if (side == RECEIVE) {
		ASSERT_STATUS(FAILED_IN_RESPONDER, status);
		ASSERT_STATUS(BAD_LOCAL_BUFFER, peer_completion(&self->peer).status);
	} else {
		ASSERT_STATUS(side == LOCAL ? BAD_LOCAL_BUFFER : IBV_WC_REM_ACCESS_ERR, status)
			TH_LOG("with opcode %d", opcode);
	}
	EXPECT_TRUE(endpoint_has_failed(&self->local));
	EXPECT_TRUE(buffer_holds(&local, 0, outbound ? length : 0, 1))
		TH_LOG("with opcode %d", opcode);
	EXPECT_TRUE(peer_holds(&self->peer, &remote, 0, outbound ? 0 : length, 1))
		TH_LOG("with opcode %d", opcode);
}

static void attempt_each(struct __test_metadata *_metadata, FIXTURE_DATA(protection) *self,
			 enum side side, enum fault fault)
{
	/* A local MR needs no access flag to be read. */
	bool sources_fail = side != LOCAL || fault != NO_ACCESS_FLAG;

	if (side != RECEIVE) {
		if (sources_fail)
			attempt(_metadata, self, IBV_WR_RDMA_WRITE, side, fault);
		attempt(_metadata, self, IBV_WR_RDMA_READ, side, fault);
		attempt(_metadata, self, IBV_WR_ATOMIC_FETCH_AND_ADD, side, fault);
	}
	if (side != REMOTE && sources_fail)
		attempt(_metadata, self, IBV_WR_SEND, side, fault);
}

/* This is the control: the same requests without a fault. */
TEST_F(protection, correct_requests_succeed)
{
	attempt_each(_metadata, self, LOCAL, NO_FAULT);
}

#define REFUSED(name, fault)							\
	TEST_F(protection, local_##name) { attempt_each(_metadata, self, LOCAL, fault); } \
	TEST_F(protection, remote_##name) { attempt_each(_metadata, self, REMOTE, fault); } \
	TEST_F(protection, receive_##name) { attempt_each(_metadata, self, RECEIVE, fault); }

REFUSED(key_with_a_wrong_bit_is_refused, WRONG_KEY)
REFUSED(key_of_no_mr_is_refused, UNKNOWN_KEY)
REFUSED(key_of_a_deregistered_mr_is_refused, STALE_KEY)
REFUSED(range_before_the_mr_is_refused, TOO_LOW)
REFUSED(range_beyond_the_mr_is_refused, TOO_HIGH)
REFUSED(range_that_wraps_is_refused, WRAPS)
REFUSED(mr_without_the_access_flag_is_refused, NO_ACCESS_FLAG)
REFUSED(mr_of_another_pd_is_refused, OTHER_PD)

TEST_F(protection, bad_last_sge_stops_the_whole_write)
{
	struct buffer source = buffer_new(self->local.pd, MIB, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, 2 * MIB, 0, ACCESS_ALL);
	struct ibv_sge sges[] = { buffer_sge(&source, 0, MIB), buffer_sge(&source, MIB, 1) };
	struct ibv_send_wr wr = make_wr(IBV_WR_RDMA_WRITE, sges, &sink, 0);

	buffer_fill(&source, 0, MIB, 1);
	wr.num_sge = ARRAY_SIZE(sges);
	ASSERT_STATUS(BAD_LOCAL_BUFFER, post_and_wait(&self->local, wr));
	EXPECT_TRUE(peer_untouched(&self->peer, &sink));
}

TEST_F(protection, send_does_not_overrun_a_short_receive)
{
	struct buffer source = buffer_new(self->local.pd, 101, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, PAGE, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, 101);

	buffer_fill(&source, 0, 101, 1);
	peer_post_recv(&self->peer, buffer_sge(&sink, 0, 100), 0);
	ASSERT_STATUS(INVALID_FOR_RESPONDER,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, &sge, NULL, 0)));
	ASSERT_STATUS(SHORT_RECEIVE_BUFFER, peer_completion(&self->peer).status);
	EXPECT_TRUE(peer_untouched(&self->peer, &sink));
}

TEST_F(protection, misaligned_atomic_is_refused)
{
	struct buffer result = buffer_new(self->local.pd, 8, 0, ACCESS_ALL);
	struct buffer words = peer_buffer(&self->peer, 16, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&result, 0, 8);

	peer_fill(&self->peer, &words, 0, 16, 1);
	ASSERT_STATUS(INVALID_FOR_RESPONDER,
		      post_and_wait(&self->local,
				    make_wr(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, &words, 4)));
	EXPECT_TRUE(peer_holds(&self->peer, &words, 0, 16, 1));
	EXPECT_TRUE(buffer_untouched(&result));
}
