// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Fast registration and invalidation. The MR is always in the memory of endpoint b. */
#include "fixture.h"

#define ACCESS_ALL								\
	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | \
	 IB_ACCESS_REMOTE_ATOMIC)

/* The offset of an MR in its first page. */
#define SHIFT 72

/*
 * Registers the first @count pages in reverse order, with a new key that at first only the
 * work request carries.
 */
static bool fast_register(struct fixture *fix, int count, int access)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .access = access };
	unsigned int shift = SHIFT;

	if (!fix->mr) {
		struct ib_mr *mr = ib_alloc_mr(fix->pd, IB_MR_TYPE_MEM_REG, MEMORY_PAGES);

		CHECK(!IS_ERR(mr));
		fix->mr = mr;
	}

	sg_init_table(fix->pages, count);
	for (int i = 0; i < count; i++) {
		sg_dma_address(&fix->pages[i]) = fix->b.dma + (count - 1 - i) * PAGE_SIZE;
		sg_dma_len(&fix->pages[i]) = PAGE_SIZE;
	}
	CHECK(ib_map_mr_sg(fix->mr, fix->pages, count, &shift, PAGE_SIZE) == count);
	CHECK(fix->mr->length == count * PAGE_SIZE - SHIFT);

	wr.mr = fix->mr;
	wr.key = ib_inc_rkey(fix->mr->rkey);
	CHECK(post_and_wait(&fix->b, &wr.wr, IB_WC_REG_MR));
	ib_update_fast_reg_key(fix->mr, wr.key);
	return true;
}

static bool invalidate(struct fixture *fix)
{
	struct ib_send_wr wr = { .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = fix->mr->rkey };

	return post_and_wait(&fix->b, &wr, IB_WC_LOCAL_INV);
}

/* Returns true if the MR holds the pattern and the rest of b's memory is unchanged. */
static bool mr_is_filled(struct fixture *fix)
{
	size_t size = SHIFT + fix->mr->length;
	u8 *first_page = fix->b.memory + size - PAGE_SIZE;

	for (size_t i = SHIFT; i < size; i++)
		CHECK((first_page - round_down(i, PAGE_SIZE))[i % PAGE_SIZE] == pattern(i - SHIFT));
	CHECK(!memchr_inv(first_page, GUARD, SHIFT));
	CHECK(!memchr_inv(fix->b.memory + size, GUARD, MEMORY_SIZE - size));
	return true;
}

/* Returns true if a's RDMA read or write of the whole MR through @rkey completes with @status. */
static bool expect_rdma_status(struct fixture *fix, enum ib_wr_opcode opcode, u32 rkey,
			       enum ib_wc_status status)
{
	struct ib_sge sge = dma_sge(&fix->a, 0, fix->mr->length);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = fix->mr->iova,
		.rkey = rkey,
	};

	return post_send(&fix->a, &wr.wr) && expect_wc(&fix->a, status, NULL);
}

static bool mr_works(struct fixture *fix)
{
	fill(&fix->a, 0, fix->mr->length);
	fill(&fix->b, 0, 0);
	CHECK(expect_rdma_status(fix, IB_WR_RDMA_WRITE, fix->mr->rkey, IB_WC_SUCCESS));
	CHECK(mr_is_filled(fix));

	fill(&fix->a, 0, 0);
	CHECK(expect_rdma_status(fix, IB_WR_RDMA_READ, fix->mr->rkey, IB_WC_SUCCESS));
	return holds(&fix->a, 0, fix->mr->length);
}

static bool write_is_refused(struct fixture *fix, u32 rkey)
{
	fill(&fix->a, 0, fix->mr->length);
	fill(&fix->b, 0, 0);
	CHECK(expect_rdma_status(fix, IB_WR_RDMA_WRITE, rkey, IB_WC_REM_ACCESS_ERR));
	return holds(&fix->b, 0, 0);
}

/* Up to four page addresses fit in the WQE itself. */
static bool fast_registration_of_few_pages(struct fixture *fix)
{
	for (int count = 1; count <= 4; count++)
		CHECK(fast_register(fix, count, ACCESS_ALL) && mr_works(fix) && invalidate(fix));
	return true;
}

static bool fast_registration_of_many_pages(struct fixture *fix)
{
	CHECK(fix->device->attrs.max_fast_reg_page_list_len >= MEMORY_PAGES);
	CHECK(fast_register(fix, 5, ACCESS_ALL) && mr_works(fix) && invalidate(fix));
	CHECK(fast_register(fix, MEMORY_PAGES, ACCESS_ALL) && mr_works(fix));
	return true;
}

/*
 * Maps b's memory with the page size @size, as RTRS does. The memory is contiguous, but
 * need not be aligned to that size. If it spans two such pages or more, a wrong page size
 * misplaces the bytes.
 */
static bool check_page_size(struct fixture *fix, unsigned int size)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .access = ACCESS_ALL };
	size_t length = min_t(size_t, MEMORY_SIZE / 2, 2UL * size);

	sg_init_table(fix->pages, 1);
	sg_dma_address(fix->pages) = fix->b.dma + SHIFT;
	sg_dma_len(fix->pages) = length;
	CHECK(ib_map_mr_sg(fix->mr, fix->pages, 1, NULL, size) == 1 && fix->mr->length == length);
	wr.mr = fix->mr;
	wr.key = fix->mr->rkey;
	CHECK(post_and_wait(&fix->b, &wr.wr, IB_WC_REG_MR));

	fill(&fix->a, 0, length);
	fill(&fix->b, 0, 0);
	CHECK(expect_rdma_status(fix, IB_WR_RDMA_WRITE, fix->mr->rkey, IB_WC_SUCCESS));
	return holds(&fix->b, SHIFT, length) && invalidate(fix);
}

static bool fast_registration_takes_each_advertised_page_size(struct fixture *fix)
{
	struct ib_mr *mr = ib_alloc_mr(fix->pd, IB_MR_TYPE_MEM_REG, 3);

	CHECK(!IS_ERR(mr));
	fix->mr = mr;
	for (u64 size = SZ_4K; size <= SZ_2G; size *= 2)
		if (fix->device->attrs.page_size_cap & size)
			CHECK(check_page_size(fix, size));
	/* RTRS uses this size whatever is advertised. */
	return check_page_size(fix, SZ_128K);
}

static bool is_ferrule(const struct ib_device *device)
{
	return !strcmp(dev_driver_string(device->dma_device), "ferrule");
}

static bool read_scatters_to_16_sges(struct fixture *fix)
{
	struct ib_sge sges[MAX_SGE];
	struct ib_rdma_wr wr = {
		.wr = { .opcode = IB_WR_RDMA_READ, .sg_list = sges, .num_sge = MAX_SGE },
	};

	CHECK(fast_register(fix, 5, ACCESS_ALL) && mr_works(fix));
	wr.remote_addr = fix->mr->iova;
	wr.rkey = fix->mr->rkey;
	split_sge(dma_sge(&fix->a, 7, fix->mr->length), sges, MAX_SGE);
	fill(&fix->a, 0, 0);
	CHECK(post_and_wait(&fix->a, &wr.wr, IB_WC_RDMA_READ));
	return holds(&fix->a, 7, fix->mr->length);
}

static bool fast_registration_takes_the_requests_key(struct fixture *fix)
{
	u32 old_key;

	CHECK(fast_register(fix, 2, ACCESS_ALL) && invalidate(fix));
	old_key = fix->mr->rkey;
	CHECK(fast_register(fix, 2, ACCESS_ALL) && mr_works(fix));
	return write_is_refused(fix, old_key);
}

static bool fast_registration_takes_the_requests_access_flags(struct fixture *fix)
{
	CHECK(fast_register(fix, 2, IB_ACCESS_REMOTE_READ));
	CHECK(expect_rdma_status(fix, IB_WR_RDMA_READ, fix->mr->rkey, IB_WC_SUCCESS));
	return write_is_refused(fix, fix->mr->rkey);
}

static bool local_invalidation_revokes_the_mr(struct fixture *fix)
{
	CHECK(fast_register(fix, 2, ACCESS_ALL) && mr_works(fix) && invalidate(fix));
	return write_is_refused(fix, fix->mr->rkey);
}

static bool send_with_invalidate_reports_the_key_and_revokes_the_mr(struct fixture *fix)
{
	struct ib_send_wr wr = { .opcode = IB_WR_SEND_WITH_INV };
	struct ib_wc wc;

	CHECK(fast_register(fix, 2, ACCESS_ALL) && mr_works(fix));
	wr.ex.invalidate_rkey = fix->mr->rkey;
	CHECK(post_recv(&fix->b, dma_sge(&fix->b, 0, 1)));
	CHECK(post_and_wait(&fix->a, &wr, IB_WC_SEND));
	CHECK(expect_wc(&fix->b, IB_WC_SUCCESS, &wc));
	CHECK(wc.wc_flags & IB_WC_WITH_INVALIDATE && wc.ex.invalidate_rkey == fix->mr->rkey);
	return write_is_refused(fix, fix->mr->rkey);
}

/* Copies the MR's first page to its second page. The rkey and the lkey are equal. */
static bool read_with_invalidate_revokes_its_sink(struct fixture *fix)
{
	struct ib_sge sge = { .length = PAGE_SIZE - SHIFT };
	struct ib_rdma_wr wr = {
		.wr = { .opcode = IB_WR_RDMA_READ_WITH_INV, .sg_list = &sge, .num_sge = 1 },
	};

	CHECK(fast_register(fix, 2, ACCESS_ALL));
	fill(&fix->b, PAGE_SIZE + SHIFT, sge.length);
	wr.remote_addr = fix->mr->iova;
	wr.rkey = fix->mr->rkey;
	sge.addr = fix->mr->iova + PAGE_SIZE;
	sge.lkey = wr.wr.ex.invalidate_rkey = fix->mr->lkey;
	CHECK(post_and_wait(&fix->a, &wr.wr, IB_WC_RDMA_READ));

	memset(fix->b.memory + PAGE_SIZE, GUARD, PAGE_SIZE);
	CHECK(holds(&fix->b, SHIFT, sge.length));
	return write_is_refused(fix, fix->mr->rkey);
}

static bool atomics_return_the_old_value(struct fixture *fix)
{
	u64 *word = (u64 *)(fix->b.memory + SHIFT), *result = (u64 *)fix->a.memory;
	struct ib_sge sge = dma_sge(&fix->a, 0, sizeof(*result));
	struct ib_atomic_wr wr = {
		.wr = { .opcode = IB_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &sge, .num_sge = 1 },
		.compare_add = 0x100000001,
		.swap = 42,
	};

	CHECK(fast_register(fix, 1, ACCESS_ALL));
	wr.remote_addr = fix->mr->iova;
	wr.rkey = fix->mr->rkey;
	*word = 0xffffffff;
	CHECK(post_and_wait(&fix->a, &wr.wr, IB_WC_FETCH_ADD));
	CHECK(*result == 0xffffffff && *word == 0x200000000);

	wr.wr.opcode = IB_WR_ATOMIC_CMP_AND_SWP;
	CHECK(post_and_wait(&fix->a, &wr.wr, IB_WC_COMP_SWAP));
	CHECK(*result == 0x200000000 && *word == 0x200000000);
	wr.compare_add = 0x200000000;
	CHECK(post_and_wait(&fix->a, &wr.wr, IB_WC_COMP_SWAP));
	CHECK(*result == 0x200000000 && *word == 42);
	return true;
}

static bool dma_lkey_is_no_rkey(struct fixture *fix)
{
	/* An MR of one page has its DMA address as its iova. */
	CHECK(fast_register(fix, 1, ACCESS_ALL) && fix->mr->iova == fix->b.dma + SHIFT);
	return write_is_refused(fix, fix->pd->local_dma_lkey);
}

/* xprtrdma parses byte_len bytes of a receive's buffer, whatever the completion's opcode. */
static bool write_with_immediate_reports_no_more_than_the_receive_holds(struct fixture *fix)
{
	static const struct { u32 written, reported; } lengths[] = { { 10, 10 }, { 1000, 100 } };

	CHECK(fast_register(fix, 1, ACCESS_ALL));
	for (int i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct ib_sge sge = dma_sge(&fix->a, 0, lengths[i].written);
		struct ib_rdma_wr wr = {
			.wr = { .opcode = IB_WR_RDMA_WRITE_WITH_IMM, .sg_list = &sge, .num_sge = 1 },
			.remote_addr = fix->mr->iova,
			.rkey = fix->mr->rkey,
		};
		struct ib_wc wc;

		CHECK(post_recv(&fix->b, dma_sge(&fix->b, PAGE_SIZE, 100)));
		CHECK(post_and_wait(&fix->a, &wr.wr, IB_WC_RDMA_WRITE));
		CHECK(expect_wc(&fix->b, IB_WC_SUCCESS, &wc));
		CHECK(wc.opcode == IB_WC_RECV_RDMA_WITH_IMM && wc.byte_len == lengths[i].reported);
	}
	return true;
}

const struct test_case mr_cases[] = {
	TEST_CASE(fast_registration_of_few_pages),
	TEST_CASE(fast_registration_of_many_pages),
	CASE_IF(is_ferrule, fast_registration_takes_each_advertised_page_size),
	EXTENDED_CASE(read_scatters_to_16_sges),
	TEST_CASE(fast_registration_takes_the_requests_key),
	TEST_CASE(fast_registration_takes_the_requests_access_flags),
	TEST_CASE(local_invalidation_revokes_the_mr),
	TEST_CASE(send_with_invalidate_reports_the_key_and_revokes_the_mr),
	TEST_CASE(read_with_invalidate_revokes_its_sink),
	TEST_CASE(atomics_return_the_old_value),
	TEST_CASE(dma_lkey_is_no_rkey),
	EXTENDED_CASE(write_with_immediate_reports_no_more_than_the_receive_holds),
	{}
};
