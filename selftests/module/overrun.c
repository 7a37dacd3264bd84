// SPDX-License-Identifier: GPL-2.0 OR MIT
/* An adapter writes nothing more to a completion queue that has been overrun, not even a flush. */
#include "rig.h"

static void on_cq_event(struct ib_event *event, void *context)
{
	struct end *end = context;

	atomic_inc(&end->cq_errors);
	wake_up(&end->wait);
}

static bool drain_ends_although_the_adapter_flushes_nothing(struct rig *rig)
{
	struct ib_qp_attr error = { .qp_state = IB_QPS_ERR };
	struct end *end = &rig->b;

	rig->cq_entries = QUEUE_DEPTH / 4;
	CHECK(rig_queues(rig, IB_QPT_RC, IB_POLL_DIRECT, 0));
	CHECK(end->cq->cqe < QUEUE_DEPTH - 1);
	end->cq->event_handler = on_cq_event;
	for (int i = 0; i < QUEUE_DEPTH - 1; i++)
		CHECK(post_recv(end, dma_sge(end, 0, 8)));
	CHECK(!ib_modify_qp(end->qp, &error, IB_QP_STATE));
	CHECK(wait_event_timeout(end->wait, atomic_read(&end->cq_errors), PATIENCE));

	ib_drain_rq(end->qp);
	CHECK(kfifo_len(&end->completions) == QUEUE_DEPTH - 1);
	for (int i = 0; i < QUEUE_DEPTH - 1; i++)
		CHECK(completes(end, IB_WC_WR_FLUSH_ERR, NULL));
	return true;
}

const struct test_case overrun_cases[] = {
	UNLISTED_CASE(drain_ends_although_the_adapter_flushes_nothing),
	{}
};
