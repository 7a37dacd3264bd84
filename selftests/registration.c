// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Reregistration, and the registration of memory at an iova, from a dma-buf, and with
 * relaxed ordering.
 */
#include "harness.h"

#define IOVA 0xfedc000012350000

PAIR_FIXTURE(registration)

static int reregister(struct buffer *buffer, int flags, struct ibv_pd *pd, int access)
{
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	int error = ibv_rereg_mr(buffer->mr, flags, pd, moves ? buffer->data : NULL,
				 moves ? buffer->length : 0, access);

	buffer->lkey = buffer->mr->lkey;
	buffer->rkey = buffer->mr->rkey;
	return error;
}

TEST_F(registration, rereg_at_other_memory_unpins_the_old)
{
	struct buffer old = buffer_new(self->remote.pd, 10 * PAGE, 0, ACCESS_ALL);
	struct buffer new = buffer_map(30 * PAGE, 0);
	uint64_t pinned = own_pinned_pages();

	new.mr = old.mr;
	ASSERT_EQ(0, reregister(&new, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, 0));
	EXPECT_EQ(pinned + 20, own_pinned_pages());
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&new));
	EXPECT_TRUE(buffer_holds(&new, 0, PAIR_LENGTH, 1));

	old.rkey = new.rkey;
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, WRITE_TO(&old));
	EXPECT_TRUE(buffer_untouched(&old));
	buffer_deregister(&new);
	EXPECT_EQ(pinned - 10, own_pinned_pages());
}

TEST_F(registration, rereg_grants_and_withdraws_access)
{
	struct buffer region = buffer_new(self->remote.pd, PAIR_LENGTH, 0, IBV_ACCESS_LOCAL_WRITE);

	ASSERT_EQ(0, reregister(&region, IBV_REREG_MR_CHANGE_ACCESS, NULL, ACCESS_ALL));
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&region));
	EXPECT_TRUE(buffer_holds(&region, 0, PAIR_LENGTH, 1));

	buffer_wipe(&region);
	ASSERT_EQ(0, reregister(&region, IBV_REREG_MR_CHANGE_ACCESS, NULL, IBV_ACCESS_LOCAL_WRITE));
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, WRITE_TO(&region));
	EXPECT_TRUE(buffer_untouched(&region));
}

TEST_F(registration, rereg_cannot_make_read_only_memory_writable)
{
	struct buffer region = buffer_map(PAIR_LENGTH, 0);

	ASSERT_EQ(0, mprotect(region.map, region.map_length, PROT_READ));
	buffer_register(&region, self->remote.pd, IBV_ACCESS_REMOTE_READ);
	EXPECT_NE(0, reregister(&region, IBV_REREG_MR_CHANGE_ACCESS, NULL, ACCESS_ALL));

	/* The failed reregistration has left the MR unchanged. */
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->remote, IBV_WR_RDMA_WRITE, &region,
					       &self->source, PAIR_LENGTH));
	EXPECT_TRUE(buffer_untouched(&self->source));
	buffer_fill(&self->source, 0, PAIR_LENGTH, 1);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, WRITE_TO(&region));
	EXPECT_TRUE(buffer_untouched(&region));
}

TEST_F(registration, rereg_moves_an_mr_between_pds)
{
	struct ibv_pd *other = ibv_alloc_pd(self->remote.context);

	ASSERT_EQ(0, reregister(&self->sink, IBV_REREG_MR_CHANGE_PD, other, 0));
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, WRITE_TO(&self->sink));
	EXPECT_TRUE(buffer_untouched(&self->sink));

	ASSERT_EQ(0, reregister(&self->sink, IBV_REREG_MR_CHANGE_PD, self->remote.pd, 0));
	EXPECT_EQ(0, ibv_dealloc_pd(other));
	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
}

/* Checks that the keys of @mr, a remote MR at @iova, reach exactly @memory. Deregisters @mr. */
static void expect_mr(struct __test_metadata *_metadata, FIXTURE_DATA(registration) *self,
		      struct ibv_mr *mr, uint64_t iova, const struct buffer *memory)
{
	size_t tail = prevalidated_length(PAIR_LENGTH);
	struct buffer name;

	ASSERT_NE(NULL, mr)
		TH_LOG("%s", strerror(errno));
	name = buffer_alias(iova, mr->rkey);
	buffer_wipe(memory);
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&name));
	ASSERT_TRUE(buffer_holds(memory, 0, PAIR_LENGTH, 1));

	name = buffer_alias(iova, mr->lkey);
	buffer_wipe(&self->source);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->remote, IBV_WR_RDMA_WRITE, &name, &self->source, PAIR_LENGTH));
	ASSERT_TRUE(buffer_holds(&self->source, 0, PAIR_LENGTH, 1));

	name = buffer_alias(iova + PAIR_LENGTH - tail + 1, mr->rkey);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      transfer(&self->local, IBV_WR_RDMA_WRITE, &self->source, &name, tail));
	EXPECT_TRUE(buffer_holds(memory, 0, PAIR_LENGTH, 1));
	EXPECT_EQ(0, ibv_dereg_mr(mr));
	RECONNECT(IBV_QPT_RC);
}

static void expect_iova(struct __test_metadata *_metadata, FIXTURE_DATA(registration) *self,
			const struct buffer *memory, uint64_t iova, int hints)
{
	expect_mr(_metadata, self, ibv_reg_mr_iova2(self->remote.pd, memory->data, PAIR_LENGTH,
						    iova, ACCESS_ALL | hints), iova, memory);
}

TEST_F(registration, at_an_iova_is_addressed_by_it)
{
	struct buffer aligned = buffer_map(PAIR_LENGTH, 0), shifted = buffer_map(PAIR_LENGTH, 123);

	expect_iova(_metadata, self, &aligned, 0, 0);
	expect_iova(_metadata, self, &shifted, IOVA + 123, 0);
}

/* The adapter can map a huge page as a whole only if the iova has the memory's offset in it. */
TEST_F(registration, of_huge_pages_works_at_any_iova)
{
	struct buffer memory = buffer_map_huge(2);

	memory.data = memory.map + HUGE_PAGE - PAGE;
	expect_iova(_metadata, self, &memory, 5 * HUGE_PAGE - PAGE, 0);
	expect_iova(_metadata, self, &memory, IOVA, 0);
}

TEST_F(registration, with_relaxed_ordering_works_as_without)
{
	expect_iova(_metadata, self, &self->sink, (uintptr_t)self->sink.data,
		    IBV_ACCESS_RELAXED_ORDERING);
}

TEST_F(registration, of_a_dma_buf_reaches_its_pages_and_outlasts_its_descriptor)
{
	const size_t offset = 2 * PAGE + 123;
	struct buffer memory = { .map_length = 8 * PAGE };
	struct ibv_pd *pd = self->remote.pd;
	int dma_buf = buffer_export(&memory);
	struct ibv_mr *mr;

	EXPECT_REFUSED(EINVAL, ibv_reg_dmabuf_mr(pd, PAGE, memory.map_length, 0, dma_buf, 0));
	mr = ibv_reg_dmabuf_mr(pd, offset, PAIR_LENGTH, IOVA + 123, dma_buf, ACCESS_ALL);
	close(dma_buf);
	memory.data = memory.map + offset;
	expect_mr(_metadata, self, mr, IOVA + 123, &memory);
}
