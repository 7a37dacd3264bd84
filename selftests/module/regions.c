// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Fast registration and invalidation. The region is always in end b's memory. */
#include "rig.h"

#define EVERY_RIGHT								\
	(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | \
	 IB_ACCESS_REMOTE_ATOMIC)

/* Where a region starts in its first page. */
#define SHIFT 72

/*
 * Registers the first @count pages in reverse order, under a new key that only
 * the request knows at first.
 */
static bool registers(struct rig *rig, int count, int access)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .access = access };
	unsigned int shift = SHIFT;

	if (!rig->mr) {
		struct ib_mr *mr = ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, MEMORY_PAGES);

		CHECK(!IS_ERR(mr));
		rig->mr = mr;
	}

	sg_init_table(rig->pages, count);
	for (int i = 0; i < count; i++) {
		sg_dma_address(&rig->pages[i]) = rig->b.dma + (count - 1 - i) * PAGE_SIZE;
		sg_dma_len(&rig->pages[i]) = PAGE_SIZE;
	}
	CHECK(ib_map_mr_sg(rig->mr, rig->pages, count, &shift, PAGE_SIZE) == count);
	CHECK(rig->mr->length == count * PAGE_SIZE - SHIFT);

	wr.mr = rig->mr;
	wr.key = ib_inc_rkey(rig->mr->rkey);
	CHECK(performs(&rig->b, &wr.wr, IB_WC_REG_MR));
	ib_update_fast_reg_key(rig->mr, wr.key);
	return true;
}

static bool invalidates(struct rig *rig)
{
	struct ib_send_wr wr = { .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = rig->mr->rkey };

	return performs(&rig->b, &wr, IB_WC_LOCAL_INV);
}

/* Whether the region, and nothing else in b's memory, holds the pattern. */
static bool region_is_filled(struct rig *rig)
{
	size_t size = SHIFT + rig->mr->length;
	u8 *first_page = rig->b.memory + size - PAGE_SIZE;

	for (size_t i = SHIFT; i < size; i++)
		CHECK((first_page - round_down(i, PAGE_SIZE))[i % PAGE_SIZE] == pattern(i - SHIFT));
	CHECK(!memchr_inv(first_page, GUARD, SHIFT));
	CHECK(!memchr_inv(rig->b.memory + size, GUARD, MEMORY_SIZE - size));
	return true;
}

/* Whether a's read or write of the whole region through @rkey ends in @status. */
static bool rdma_ends_in(struct rig *rig, enum ib_wr_opcode opcode, u32 rkey,
			 enum ib_wc_status status)
{
	struct ib_sge sge = dma_sge(&rig->a, 0, rig->mr->length);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = rig->mr->iova,
		.rkey = rkey,
	};

	return post_send(&rig->a, &wr.wr) && completes(&rig->a, status, NULL);
}

static bool region_works(struct rig *rig)
{
	fill(&rig->a, 0, rig->mr->length);
	fill(&rig->b, 0, 0);
	CHECK(rdma_ends_in(rig, IB_WR_RDMA_WRITE, rig->mr->rkey, IB_WC_SUCCESS));
	CHECK(region_is_filled(rig));

	fill(&rig->a, 0, 0);
	CHECK(rdma_ends_in(rig, IB_WR_RDMA_READ, rig->mr->rkey, IB_WC_SUCCESS));
	return holds(&rig->a, 0, rig->mr->length);
}

static bool write_is_refused(struct rig *rig, u32 rkey)
{
	fill(&rig->a, 0, rig->mr->length);
	fill(&rig->b, 0, 0);
	CHECK(rdma_ends_in(rig, IB_WR_RDMA_WRITE, rkey, IB_WC_REM_ACCESS_ERR));
	return holds(&rig->b, 0, 0);
}

/* Up to four pages fit in the request itself. */
static bool fast_registration_of_few_pages(struct rig *rig)
{
	for (int count = 1; count <= 4; count++)
		CHECK(registers(rig, count, EVERY_RIGHT) && region_works(rig) && invalidates(rig));
	return true;
}

static bool fast_registration_of_many_pages(struct rig *rig)
{
	CHECK(rig->device->attrs.max_fast_reg_page_list_len >= MEMORY_PAGES);
	CHECK(registers(rig, 5, EVERY_RIGHT) && region_works(rig) && invalidates(rig));
	CHECK(registers(rig, MEMORY_PAGES, EVERY_RIGHT) && region_works(rig));
	return true;
}

/*
 * Maps b's memory in pages of @size, as RTRS does. It is contiguous, but need not start such a page.
 * With two of them or more, a wrong page size would put the bytes in the wrong place.
 */
static bool registers_in_pages_of(struct rig *rig, unsigned int size)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .access = EVERY_RIGHT };
	size_t length = min_t(size_t, MEMORY_SIZE / 2, 2UL * size);

	sg_init_table(rig->pages, 1);
	sg_dma_address(rig->pages) = rig->b.dma + SHIFT;
	sg_dma_len(rig->pages) = length;
	CHECK(ib_map_mr_sg(rig->mr, rig->pages, 1, NULL, size) == 1 && rig->mr->length == length);
	wr.mr = rig->mr;
	wr.key = rig->mr->rkey;
	CHECK(performs(&rig->b, &wr.wr, IB_WC_REG_MR));

	fill(&rig->a, 0, length);
	fill(&rig->b, 0, 0);
	CHECK(rdma_ends_in(rig, IB_WR_RDMA_WRITE, rig->mr->rkey, IB_WC_SUCCESS));
	return holds(&rig->b, SHIFT, length) && invalidates(rig);
}

static bool fast_registration_takes_each_advertised_page_size(struct rig *rig)
{
	struct ib_mr *mr = ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, 3);

	CHECK(!IS_ERR(mr));
	rig->mr = mr;
	for (u64 size = SZ_4K; size <= SZ_2G; size *= 2)
		if (rig->device->attrs.page_size_cap & size)
			CHECK(registers_in_pages_of(rig, size));
	/* RTRS uses this size whatever is advertised. */
	return registers_in_pages_of(rig, SZ_128K);
}

static bool is_ferrule(const struct ib_device *device)
{
	return !strcmp(dev_driver_string(device->dma_device), "ferrule");
}

static bool read_scatters_to_16_elements(struct rig *rig)
{
	struct ib_sge sges[MAX_SGE];
	struct ib_rdma_wr wr = {
		.wr = { .opcode = IB_WR_RDMA_READ, .sg_list = sges, .num_sge = MAX_SGE },
	};

	CHECK(registers(rig, 5, EVERY_RIGHT) && region_works(rig));
	wr.remote_addr = rig->mr->iova;
	wr.rkey = rig->mr->rkey;
	split_sge(dma_sge(&rig->a, 7, rig->mr->length), sges, MAX_SGE);
	fill(&rig->a, 0, 0);
	CHECK(performs(&rig->a, &wr.wr, IB_WC_RDMA_READ));
	return holds(&rig->a, 7, rig->mr->length);
}

static bool fast_registration_takes_the_requests_key(struct rig *rig)
{
	u32 old_key;

	CHECK(registers(rig, 2, EVERY_RIGHT) && invalidates(rig));
	old_key = rig->mr->rkey;
	CHECK(registers(rig, 2, EVERY_RIGHT) && region_works(rig));
	return write_is_refused(rig, old_key);
}

static bool fast_registration_takes_the_requests_rights(struct rig *rig)
{
	CHECK(registers(rig, 2, IB_ACCESS_REMOTE_READ));
	CHECK(rdma_ends_in(rig, IB_WR_RDMA_READ, rig->mr->rkey, IB_WC_SUCCESS));
	return write_is_refused(rig, rig->mr->rkey);
}

static bool local_invalidation_closes_the_region(struct rig *rig)
{
	CHECK(registers(rig, 2, EVERY_RIGHT) && region_works(rig) && invalidates(rig));
	return write_is_refused(rig, rig->mr->rkey);
}

static bool send_with_invalidate_reports_the_key_and_closes_the_region(struct rig *rig)
{
	struct ib_send_wr wr = { .opcode = IB_WR_SEND_WITH_INV };
	struct ib_wc wc;

	CHECK(registers(rig, 2, EVERY_RIGHT) && region_works(rig));
	wr.ex.invalidate_rkey = rig->mr->rkey;
	CHECK(post_recv(&rig->b, dma_sge(&rig->b, 0, 1)));
	CHECK(performs(&rig->a, &wr, IB_WC_SEND));
	CHECK(completes(&rig->b, IB_WC_SUCCESS, &wc));
	CHECK(wc.wc_flags & IB_WC_WITH_INVALIDATE && wc.ex.invalidate_rkey == rig->mr->rkey);
	return write_is_refused(rig, rig->mr->rkey);
}

/* Copies the region's first page to its second, the rkey and lkey being one. */
static bool read_with_invalidate_closes_its_sink(struct rig *rig)
{
	struct ib_sge sge = { .length = PAGE_SIZE - SHIFT };
	struct ib_rdma_wr wr = {
		.wr = { .opcode = IB_WR_RDMA_READ_WITH_INV, .sg_list = &sge, .num_sge = 1 },
	};

	CHECK(registers(rig, 2, EVERY_RIGHT));
	fill(&rig->b, PAGE_SIZE + SHIFT, sge.length);
	wr.remote_addr = rig->mr->iova;
	wr.rkey = rig->mr->rkey;
	sge.addr = rig->mr->iova + PAGE_SIZE;
	sge.lkey = wr.wr.ex.invalidate_rkey = rig->mr->lkey;
	CHECK(performs(&rig->a, &wr.wr, IB_WC_RDMA_READ));

	memset(rig->b.memory + PAGE_SIZE, GUARD, PAGE_SIZE);
	CHECK(holds(&rig->b, SHIFT, sge.length));
	return write_is_refused(rig, rig->mr->rkey);
}

static bool atomics_return_the_old_value(struct rig *rig)
{
	u64 *word = (u64 *)(rig->b.memory + SHIFT), *result = (u64 *)rig->a.memory;
	struct ib_sge sge = dma_sge(&rig->a, 0, sizeof(*result));
	struct ib_atomic_wr wr = {
		.wr = { .opcode = IB_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &sge, .num_sge = 1 },
		.compare_add = 0x100000001,
		.swap = 42,
	};

	CHECK(registers(rig, 1, EVERY_RIGHT));
	wr.remote_addr = rig->mr->iova;
	wr.rkey = rig->mr->rkey;
	*word = 0xffffffff;
	CHECK(performs(&rig->a, &wr.wr, IB_WC_FETCH_ADD));
	CHECK(*result == 0xffffffff && *word == 0x200000000);

	wr.wr.opcode = IB_WR_ATOMIC_CMP_AND_SWP;
	CHECK(performs(&rig->a, &wr.wr, IB_WC_COMP_SWAP));
	CHECK(*result == 0x200000000 && *word == 0x200000000);
	wr.compare_add = 0x200000000;
	CHECK(performs(&rig->a, &wr.wr, IB_WC_COMP_SWAP));
	CHECK(*result == 0x200000000 && *word == 42);
	return true;
}

static bool dma_lkey_is_no_rkey(struct rig *rig)
{
	/* With one page, the region's address is also its DMA address. */
	CHECK(registers(rig, 1, EVERY_RIGHT) && rig->mr->iova == rig->b.dma + SHIFT);
	return write_is_refused(rig, rig->pd->local_dma_lkey);
}

/* xprtrdma parses byte_len bytes of a receive's buffer, whatever the completion's opcode. */
static bool write_with_immediate_reports_no_more_than_the_receive_holds(struct rig *rig)
{
	static const struct { u32 written, reported; } lengths[] = { { 10, 10 }, { 1000, 100 } };

	CHECK(registers(rig, 1, EVERY_RIGHT));
	for (int i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct ib_sge sge = dma_sge(&rig->a, 0, lengths[i].written);
		struct ib_rdma_wr wr = {
			.wr = { .opcode = IB_WR_RDMA_WRITE_WITH_IMM, .sg_list = &sge, .num_sge = 1 },
			.remote_addr = rig->mr->iova,
			.rkey = rig->mr->rkey,
		};
		struct ib_wc wc;

		CHECK(post_recv(&rig->b, dma_sge(&rig->b, PAGE_SIZE, 100)));
		CHECK(performs(&rig->a, &wr.wr, IB_WC_RDMA_WRITE));
		CHECK(completes(&rig->b, IB_WC_SUCCESS, &wc));
		CHECK(wc.opcode == IB_WC_RECV_RDMA_WITH_IMM && wc.byte_len == lengths[i].reported);
	}
	return true;
}

const struct test_case region_cases[] = {
	TEST_CASE(fast_registration_of_few_pages),
	TEST_CASE(fast_registration_of_many_pages),
	CASE_IF(is_ferrule, fast_registration_takes_each_advertised_page_size),
	EXTENDED_CASE(read_scatters_to_16_elements),
	TEST_CASE(fast_registration_takes_the_requests_key),
	TEST_CASE(fast_registration_takes_the_requests_rights),
	TEST_CASE(local_invalidation_closes_the_region),
	TEST_CASE(send_with_invalidate_reports_the_key_and_closes_the_region),
	TEST_CASE(read_with_invalidate_closes_its_sink),
	TEST_CASE(atomics_return_the_old_value),
	TEST_CASE(dma_lkey_is_no_rkey),
	EXTENDED_CASE(write_with_immediate_reports_no_more_than_the_receive_holds),
	{}
};
