// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Many QPs and MRs at once, and a very large MR. */
#include "harness.h"

#define QUEUE_PAIRS 10000
#define REGIONS (2 * QUEUE_PAIRS)
#define PIECE 256

LOOPBACK_FIXTURE(scale,
	if (sysconf(_SC_PHYS_PAGES) * PAGE < 3 * GIB / 2)
		SKIP(return, "needs --memory 2G"))

/* Each QP writes one piece of the buffer, between two MRs of its own. */
static void write_each_piece(struct endpoint *ends, struct ibv_mr **regions, struct buffer *sink)
{
	buffer_wipe(sink);
	for (int i = 0; i < QUEUE_PAIRS; i++) {
		struct ibv_mr *from = regions[i], *to = regions[QUEUE_PAIRS + i];
		struct buffer target = buffer_alias((uintptr_t)to->addr, to->rkey);
		struct ibv_sge sge = { (uintptr_t)from->addr, PIECE, from->lkey };
		struct ibv_send_wr wr = make_wr(IBV_WR_RDMA_WRITE, &sge, &target, 0);

		post_send(&ends[i], &wr);
	}
	for (int i = 0; i < QUEUE_PAIRS; i++)
		CHECK(await_completion(ends->cq).status == IBV_WC_SUCCESS);
}

TEST_F(scale, ten_thousand_queue_pairs_use_twenty_thousand_mrs_up_to_the_limits)
{
	struct buffer source = buffer_map(QUEUE_PAIRS * PIECE, 0), sink = buffer_map(source.length, 0);
	static struct endpoint ends[QUEUE_PAIRS];
	static struct ibv_mr *regions[REGIONS];
	struct usage before = usage_snapshot();
	int queue_pairs = QUEUE_PAIRS, more = REGIONS;
	struct ibv_qp_init_attr attr;
	struct endpoint owner;

	REQUIRE("MODE", "roce");
	endpoint_open(&owner);
	endpoint_replace_cq(&owner, ibv_create_cq(owner.context, QUEUE_PAIRS, NULL, NULL, 0));
	owner.cap = (struct ibv_qp_cap){ 1, 1, 1, 1, 0 };
	buffer_fill(&source, 0, source.length, 1);
	for (int i = 0; i < REGIONS; i++) {
		uint8_t *piece = (i < QUEUE_PAIRS ? source : sink).data + i % QUEUE_PAIRS * PIECE;

		CHECK(regions[i] = ibv_reg_mr(owner.pd, piece, PIECE, ACCESS_ALL));
	}
	for (int i = 0; i < QUEUE_PAIRS; i++)
		ends[i] = endpoint_sibling(&owner);
	for (int i = 0; i < QUEUE_PAIRS; i += 2)
		endpoint_pair(&ends[i], &ends[i + 1], IBV_QPT_RC);
	write_each_piece(ends, regions, &sink);
	ASSERT_TRUE(buffer_holds(&sink, 0, sink.length, 1));

	attr = endpoint_qp_attr(&owner, IBV_QPT_RC);
	while (ibv_create_qp(owner.pd, &attr))
		queue_pairs++;
	EXPECT_EQ(ENOMEM, errno);
	while (ibv_reg_mr(owner.pd, source.data, PIECE, 0))
		more++;
	EXPECT_EQ(ENOMEM, errno);
	note("measured: refused after %d queue pairs and %d regions", queue_pairs, more);
	write_each_piece(ends, regions, &sink);
	EXPECT_TRUE(buffer_holds(&sink, 0, sink.length, 1));

	ASSERT_EQ(0, ibv_close_device(owner.context));
	EXPECT_TRUE(usage_equals(&before));
}

TEST_F(scale, mr_of_a_gibibyte_takes_every_byte_and_no_more)
{
	struct buffer source = buffer_new(self->local.pd, 16 * MIB, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, GIB, 1, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, source.length);
	uint64_t largest = device_attributes(self->local.context).orig_attr.max_mr_size;

	for (size_t offset = 0; offset < GIB; offset += source.length) {
		pattern_store(source.data, source.length, 1, offset);
		ASSERT_STATUS(IBV_WC_SUCCESS,
			      post_and_wait(&self->local,
					    make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, offset)));
	}
	sge.length = prevalidated_length(sge.length);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      post_and_wait(&self->local,
				    make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, GIB - sge.length + 1)));
	EXPECT_TRUE(buffer_holds(&sink, 0, GIB, 1));
	EXPECT_REFUSED(EINVAL, ibv_reg_mr(self->local.pd, sink.data, largest + 1, 0));
}
