// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Each verb that can fail for want of memory or by a refusal, for a test that brings those about. */
#include "rig.h"

static bool makes_one_of_each_object(struct rig *rig)
{
	struct ib_srq_init_attr shared = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 } };
	struct ib_srq *srq;
	struct ib_mr *mr;
	struct ib_ah *ah;
	struct ib_pd *pd;

	/* This kind has a region of all memory. */
	pd = ib_alloc_pd(rig->device, IB_PD_UNSAFE_GLOBAL_RKEY);
	CHECK(!IS_ERR(pd));
	ib_dealloc_pd(pd);

	mr = ib_alloc_mr(rig->pd, IB_MR_TYPE_MEM_REG, MEMORY_PAGES);
	CHECK(!IS_ERR(mr));
	rig->mr = mr;

	if (!is_iwarp(rig->device)) {
		ah = rdma_create_ah(rig->pd, &rig->route, 0);
		CHECK(!IS_ERR(ah));
		rig->ah = ah;
	}

	srq = ib_create_srq(rig->pd, &shared);
	CHECK(!IS_ERR(srq));
	rig->srq = srq;
	/* Enough for a ring of several pieces. */
	rig->cq_entries = 8192;
	return rig_reconnect(rig);
}

const struct test_case object_cases[] = {
	UNLISTED_CASE(makes_one_of_each_object),
	{}
};
