// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sends, writes and reads deliver every byte, and touch no other. */
#include "harness.h"

/* The MR has this many spare bytes on each side of a message, which must not change. */
#define MARGIN 37

CONNECTED_FIXTURE(transfer)

struct ends {
	struct buffer local, remote;
};

/* Transfers @length bytes between the buffers, at a different offset in each. */
static void transfer_one(struct __test_metadata *_metadata, FIXTURE_DATA(transfer) *self,
			 enum ibv_wr_opcode opcode, const struct ends *ends, size_t length)
{
	size_t local_offset = length % MARGIN, remote_offset = MARGIN - local_offset;
	struct ibv_sge sge = buffer_sge(&ends->local, local_offset, length);
	struct ibv_send_wr wr = make_wr(opcode, &sge, &ends->remote, remote_offset);
	uint64_t seed = length;
	struct ibv_wc wc;

	if (opcode == IBV_WR_RDMA_READ)
		peer_fill(&self->peer, &ends->remote, remote_offset, length, seed);
	else
		buffer_fill(&ends->local, local_offset, length, seed);
	if (opcode == IBV_WR_SEND)
		peer_post_recv(&self->peer, buffer_sge(&ends->remote, remote_offset,
						       length + local_offset), seed);

	post_send(&self->local, &wr);
	wc = await_completion(self->local.cq);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status)
		TH_LOG("with %zu bytes", length);
	ASSERT_EQ(wr.wr_id, wc.wr_id);

	if (opcode == IBV_WR_SEND) {
		ASSERT_EQ(IBV_WC_SEND, wc.opcode);
		wc = peer_completion(&self->peer);
		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		ASSERT_EQ(IBV_WC_RECV, wc.opcode);
		ASSERT_EQ(seed, wc.wr_id);
		ASSERT_EQ(length, wc.byte_len);
	} else if (opcode == IBV_WR_RDMA_READ) {
		ASSERT_EQ(IBV_WC_RDMA_READ, wc.opcode);
		ASSERT_EQ(length, wc.byte_len);
	} else {
		ASSERT_EQ(IBV_WC_RDMA_WRITE, wc.opcode);
	}

	ASSERT_TRUE(buffer_holds(&ends->local, local_offset, length, seed));
	ASSERT_TRUE(peer_holds(&self->peer, &ends->remote, remote_offset, length, seed));
}

/* Transfers a message of each of the @lengths, which ascend, between one pair of MRs. */
static void transfer_each(struct __test_metadata *_metadata, FIXTURE_DATA(transfer) *self,
			  enum ibv_wr_opcode opcode, const size_t *lengths, size_t count)
{
	size_t room = lengths[count - 1] + 2 * MARGIN;
	struct ends ends = {
		/* Even short messages cross a page boundary, at a different byte on each side. */
		.local = buffer_new(self->local.pd, room, PAGE - 41, ACCESS_ALL),
		.remote = peer_buffer(&self->peer, room, PAGE - 50, ACCESS_ALL),
	};

	for (size_t i = 0; i < count; i++) {
		if (i) {
			buffer_wipe(&ends.local);
			peer_wipe(&self->peer, &ends.remote);
		}
		transfer_one(_metadata, self, opcode, &ends, lengths[i]);
	}
	EXPECT_TRUE(cq_empty(self->local.cq));
	EXPECT_TRUE(peer_cq_empty(&self->peer));
	buffer_free(&ends.local);
	peer_free(&self->peer, &ends.remote);
}

#define FOR_EACH_OPERATION(name, ...)						\
	static void name(struct __test_metadata *_metadata,			\
			 FIXTURE_DATA(transfer) *self, enum ibv_wr_opcode opcode) \
	{									\
		const size_t lengths[] = { __VA_ARGS__ };			\
										\
		transfer_each(_metadata, self, opcode, lengths, ARRAY_SIZE(lengths)); \
	}									\
	TEST_F(transfer, send_##name) { name(_metadata, self, IBV_WR_SEND); }	\
	TEST_F(transfer, write_##name) { name(_metadata, self, IBV_WR_RDMA_WRITE); } \
	TEST_F(transfer, read_##name) { name(_metadata, self, IBV_WR_RDMA_READ); }

#define MTU endpoint_mtu(&self->local)

FOR_EACH_OPERATION(of_0_to_257_bytes, 0, 1, 2, 3, 4, 5, 7, 8, 9, 31, 32, 33, 63, 64, 65, 255, 257)
FOR_EACH_OPERATION(around_the_mtu, MTU - 1, MTU, MTU + 1, 2 * MTU - 1, 2 * MTU, 2 * MTU + 1)
FOR_EACH_OPERATION(of_many_packets, 64 * KIB - 1, 64 * KIB, 300001, MIB + 1, 4 * MIB + 3)
FOR_EACH_OPERATION(of_64_mib, 64 * MIB)

/* Gathers one message from @count MRs, with SGEs that do not end at packet boundaries. */
static void gather(struct __test_metadata *_metadata, FIXTURE_DATA(transfer) *self,
		   enum ibv_wr_opcode opcode, int count)
{
	static const size_t lengths[MAX_SEND_SGE] = { 4097, 1, 70001, 0, 13, 8191 };
	struct buffer pieces[MAX_SEND_SGE], sink;
	struct ibv_sge sges[MAX_SEND_SGE];
	struct ibv_send_wr wr;
	size_t total = 0;

	for (int i = 0; i < count; i++) {
		pieces[i] = buffer_new(self->local.pd, lengths[i] + 1, 1 + 811 * i, 0);
		pattern_store(pieces[i].data, lengths[i], count, total);
		sges[i] = buffer_sge(&pieces[i], 0, lengths[i]);
		total += lengths[i];
	}
	sink = peer_buffer(&self->peer, total + MARGIN, 3, ACCESS_ALL);
	wr = make_wr(opcode, sges, &sink, 0);
	wr.num_sge = count;

	if (opcode == IBV_WR_SEND)
		peer_post_recv(&self->peer, buffer_sge(&sink, 0, sink.length), 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));
	if (opcode == IBV_WR_SEND) {
		ASSERT_EQ(total, peer_completion(&self->peer).byte_len);
	}
	ASSERT_TRUE(peer_holds(&self->peer, &sink, 0, total, count))
		TH_LOG("with %d SGEs", count);
}

TEST_F(transfer, send_gathers_several_sges)
{
	for (int count = 2; count <= MAX_SEND_SGE; count++)
		gather(_metadata, self, IBV_WR_SEND, count);
}

TEST_F(transfer, write_gathers_several_sges)
{
	for (int count = 2; count <= MAX_SEND_SGE; count++)
		gather(_metadata, self, IBV_WR_RDMA_WRITE, count);
}

TEST_F(transfer, send_without_sges_completes_at_both_ends)
{
	struct ibv_wc wc;

	peer_post_recv(&self->peer, (struct ibv_sge){}, 7);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, NULL, NULL, 0)));
	wc = peer_completion(&self->peer);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(7, wc.wr_id);
	EXPECT_EQ(0, wc.byte_len);
}

TEST_F(transfer, is_served_by_the_requested_driver_and_provider)
{
	struct identity requested = requested_identity();
	struct identity found = context_identity(self->local.context);

	EXPECT_STREQ(requested.text, found.text);
	EXPECT_TRUE(peer_is_as_requested(&self->peer));
}
