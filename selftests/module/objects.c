// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Calls each verb that can fail for lack of memory or by a failed command, for error_paths.c. */
#include "fixture.h"

static bool makes_one_of_each_object(struct fixture *fix)
{
	struct ib_srq_init_attr shared = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 } };
	struct ib_srq *srq;
	struct ib_mr *mr;
	struct ib_ah *ah;
	struct ib_pd *pd;

	/* A PD with this flag has an MR that covers all memory. */
	pd = ib_alloc_pd(fix->device, IB_PD_UNSAFE_GLOBAL_RKEY);
	CHECK(!IS_ERR(pd));
	ib_dealloc_pd(pd);

	mr = ib_alloc_mr(fix->pd, IB_MR_TYPE_MEM_REG, MEMORY_PAGES);
	CHECK(!IS_ERR(mr));
	fix->mr = mr;

	if (!is_iwarp(fix->device)) {
		ah = rdma_create_ah(fix->pd, &fix->ah_attr, 0);
		CHECK(!IS_ERR(ah));
		fix->ah = ah;
	}

	srq = ib_create_srq(fix->pd, &shared);
	CHECK(!IS_ERR(srq));
	fix->srq = srq;
	/* A CQ of this size is allocated in several chunks. */
	fix->cq_entries = 8192;
	return fixture_reconnect(fix);
}

const struct test_case object_cases[] = {
	UNLISTED_CASE(makes_one_of_each_object),
	{}
};
