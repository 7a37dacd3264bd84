// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Shared receive queues. Both ends receive from the same one. */
#include "rig.h"

#define LENGTH 5000

static void on_srq_event(struct ib_event *event, void *context)
{
	struct rig *rig = context;

	if (event->event == IB_EVENT_SRQ_LIMIT_REACHED && event->element.srq == rig->srq)
		atomic_inc(&rig->srq_limit_events);
	wake_up(&rig->b.wait);
}

static bool shares(struct rig *rig, enum ib_poll_context context)
{
	struct ib_srq_init_attr init = {
		.event_handler = on_srq_event,
		.srq_context = rig,
		.attr = { .max_wr = QUEUE_DEPTH, .max_sge = MAX_SGE },
	};
	struct ib_srq *srq = ib_create_srq(rig->pd, &init);

	CHECK(!IS_ERR(srq));
	rig->srq = srq;
	CHECK(init.attr.max_wr == QUEUE_DEPTH && init.attr.max_sge == MAX_SGE);
	return rig_queues(rig, IB_QPT_RC, context, 0);
}

/* Posts a request for a range of @end's memory, and returns an errno. */
static int post_shared(struct rig *rig, struct end *end, size_t offset)
{
	struct ib_sge sges[MAX_SGE];
	struct ib_recv_wr wr = { .wr_cqe = &end->cqe, .sg_list = sges, .num_sge = MAX_SGE };

	split_sge(dma_sge(end, offset, LENGTH), sges, MAX_SGE);
	return ib_post_srq_recv(rig->srq, &wr, NULL);
}

/* Whether the queue takes exactly @count more requests, for consecutive ranges of @end. */
static bool has_room_for(struct rig *rig, struct end *end, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(!post_shared(rig, end, i * LENGTH));
	CHECK(post_shared(rig, end, 0) == -ENOMEM);
	return true;
}

static bool sends_from(struct end *from, size_t offset)
{
	struct ib_sge sge = dma_sge(from, offset, LENGTH);
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	return performs(from, &wr, IB_WC_SEND);
}

/* Whether @count consecutive ranges of @from each end a request that was posted for @to. */
static bool transfers(struct end *from, struct end *to, int first, int count)
{
	struct ib_wc wc;

	for (int i = first; i < first + count; i++) {
		CHECK(sends_from(from, i * LENGTH));
		CHECK(completes(to, IB_WC_SUCCESS, &wc));
		CHECK(wc.opcode == IB_WC_RECV && wc.byte_len == LENGTH && wc.wr_cqe == &to->cqe);
	}
	return true;
}

static bool srq_serves_each_queue_pair_in_order_as_it_wraps(struct rig *rig)
{
	struct end *from = &rig->a, *to = &rig->b;

	CHECK(shares(rig, IB_POLL_SOFTIRQ));
	CHECK(!post_recv(to, dma_sge(to, 0, LENGTH)));
	for (int lap = 0; lap < 3; lap++) {
		fill(from, 0, QUEUE_DEPTH * LENGTH);
		fill(to, 0, 0);
		CHECK(has_room_for(rig, to, QUEUE_DEPTH));
		CHECK(transfers(from, to, 0, QUEUE_DEPTH));
		CHECK(holds(to, 0, QUEUE_DEPTH * LENGTH));
		swap(from, to);
	}
	return true;
}

static bool srq_limit_raises_its_event_and_is_then_zero(struct rig *rig)
{
	enum { LIMIT = QUEUE_DEPTH - 3 };
	struct ib_srq_attr attr = { .max_wr = 2 * QUEUE_DEPTH, .srq_limit = QUEUE_DEPTH + 1 };

	CHECK(shares(rig, IB_POLL_SOFTIRQ) && has_room_for(rig, &rig->b, QUEUE_DEPTH));
	CHECK(ib_modify_srq(rig->srq, &attr, IB_SRQ_MAX_WR) == -EOPNOTSUPP);
	CHECK(ib_modify_srq(rig->srq, &attr, IB_SRQ_LIMIT) == -EINVAL);
	attr.srq_limit = LIMIT;
	CHECK(!ib_modify_srq(rig->srq, &attr, IB_SRQ_LIMIT));

	CHECK(transfers(&rig->a, &rig->b, 0, 3));
	CHECK(!ib_query_srq(rig->srq, &attr));
	CHECK(attr.srq_limit == LIMIT && attr.max_wr == QUEUE_DEPTH && attr.max_sge == MAX_SGE);
	CHECK(!atomic_read(&rig->srq_limit_events));

	CHECK(transfers(&rig->a, &rig->b, 3, 1));
	CHECK(wait_event_timeout(rig->b.wait, atomic_read(&rig->srq_limit_events), PATIENCE));
	CHECK(!ib_query_srq(rig->srq, &attr) && !attr.srq_limit);
	return true;
}

static bool failed_queue_pair_reaches_its_last_wqe_and_leaves_the_srq_alone(struct rig *rig)
{
	struct ib_qp_attr error = { .qp_state = IB_QPS_ERR };

	CHECK(shares(rig, IB_POLL_SOFTIRQ) && has_room_for(rig, &rig->b, QUEUE_DEPTH));
	CHECK(!ib_modify_qp(rig->b.qp, &error, IB_QP_STATE));
	CHECK(wait_event_timeout(rig->b.wait, atomic_read(&rig->b.last_wqe_events), PATIENCE));
	/* On iWARP the other end goes down with the connection. */
	CHECK(is_iwarp(rig->device) || !atomic_read(&rig->a.last_wqe_events));

	CHECK(rig_reconnect(rig));
	CHECK(atomic_read(&rig->b.last_wqe_events) == 1);
	fill(&rig->a, 0, QUEUE_DEPTH * LENGTH);
	CHECK(transfers(&rig->a, &rig->b, 0, QUEUE_DEPTH));
	return holds(&rig->b, 0, QUEUE_DEPTH * LENGTH);
}

static bool destroyed_queue_pair_frees_the_requests_that_nobody_polled(struct rig *rig)
{
	enum { COUNT = 5 };

	CHECK(shares(rig, IB_POLL_DIRECT) && has_room_for(rig, &rig->b, QUEUE_DEPTH));
	for (int i = 0; i < COUNT; i++)
		CHECK(sends_from(&rig->a, 0));
	CHECK(has_room_for(rig, &rig->a, 0));

	ib_destroy_qp(rig->b.qp);
	rig->b.qp = NULL;
	return has_room_for(rig, &rig->a, COUNT);
}

const struct test_case shared_cases[] = {
	EXTENDED_CASE(srq_serves_each_queue_pair_in_order_as_it_wraps),
	EXTENDED_CASE(srq_limit_raises_its_event_and_is_then_zero),
	EXTENDED_CASE(failed_queue_pair_reaches_its_last_wqe_and_leaves_the_srq_alone),
	EXTENDED_CASE(destroyed_queue_pair_frees_the_requests_that_nobody_polled),
	{}
};
