// SPDX-License-Identifier: GPL-2.0 OR MIT
/* An adapter writes no more CQEs to a CQ that has overrun, not even for flushed requests. */
#include "fixture.h"

static void on_cq_event(struct ib_event *event, void *context)
{
	struct endpoint *ep = context;

	atomic_inc(&ep->cq_errors);
	wake_up(&ep->wait);
}

static bool drain_ends_although_the_adapter_flushes_nothing(struct fixture *fix)
{
	struct ib_qp_attr error = { .qp_state = IB_QPS_ERR };
	struct endpoint *ep = &fix->b;

	fix->cq_entries = QUEUE_DEPTH / 4;
	CHECK(fixture_create_qps(fix, IB_QPT_RC, IB_POLL_DIRECT, 0));
	CHECK(ep->cq->cqe < QUEUE_DEPTH - 1);
	ep->cq->event_handler = on_cq_event;
	for (int i = 0; i < QUEUE_DEPTH - 1; i++)
		CHECK(post_recv(ep, dma_sge(ep, 0, 8)));
	CHECK(!ib_modify_qp(ep->qp, &error, IB_QP_STATE));
	CHECK(wait_event_timeout(ep->wait, atomic_read(&ep->cq_errors), WAIT_TIMEOUT));

	ib_drain_rq(ep->qp);
	CHECK(kfifo_len(&ep->completions) == QUEUE_DEPTH - 1);
	for (int i = 0; i < QUEUE_DEPTH - 1; i++)
		CHECK(expect_wc(ep, IB_WC_WR_FLUSH_ERR, NULL));
	return true;
}

const struct test_case overrun_cases[] = {
	UNLISTED_CASE(drain_ends_although_the_adapter_flushes_nothing),
	{}
};
