// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Shared receive queues. Both endpoints receive from the same SRQ. */
#include "fixture.h"

#define LENGTH 5000

static void on_srq_event(struct ib_event *event, void *context)
{
	struct fixture *fix = context;

	if (event->event == IB_EVENT_SRQ_LIMIT_REACHED && event->element.srq == fix->srq)
		atomic_inc(&fix->srq_limit_events);
	wake_up(&fix->b.wait);
}

static bool create_srq(struct fixture *fix, enum ib_poll_context context)
{
	struct ib_srq_init_attr init = {
		.event_handler = on_srq_event,
		.srq_context = fix,
		.attr = { .max_wr = QUEUE_DEPTH, .max_sge = MAX_SGE },
	};
	struct ib_srq *srq = ib_create_srq(fix->pd, &init);

	CHECK(!IS_ERR(srq));
	fix->srq = srq;
	CHECK(init.attr.max_wr == QUEUE_DEPTH && init.attr.max_sge == MAX_SGE);
	return fixture_create_qps(fix, IB_QPT_RC, context, 0);
}

/* Posts a receive to the SRQ for a range of @ep's memory. Returns 0 or a negative errno. */
static int post_srq_recv(struct fixture *fix, struct endpoint *ep, size_t offset)
{
	struct ib_sge sges[MAX_SGE];
	struct ib_recv_wr wr = { .wr_cqe = &ep->cqe, .sg_list = sges, .num_sge = MAX_SGE };

	split_sge(dma_sge(ep, offset, LENGTH), sges, MAX_SGE);
	return ib_post_srq_recv(fix->srq, &wr, NULL);
}

/* Returns true if the SRQ accepts exactly @count more receives, for consecutive ranges of @ep. */
static bool has_room_for(struct fixture *fix, struct endpoint *ep, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(!post_srq_recv(fix, ep, i * LENGTH));
	CHECK(post_srq_recv(fix, ep, 0) == -ENOMEM);
	return true;
}

static bool send_range(struct endpoint *from, size_t offset)
{
	struct ib_sge sge = dma_sge(from, offset, LENGTH);
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	return post_and_wait(from, &wr, IB_WC_SEND);
}

/* Sends @count consecutive ranges of @from. Returns true if each completes a receive of @to. */
static bool check_transfers(struct endpoint *from, struct endpoint *to, int first, int count)
{
	struct ib_wc wc;

	for (int i = first; i < first + count; i++) {
		CHECK(send_range(from, i * LENGTH));
		CHECK(expect_wc(to, IB_WC_SUCCESS, &wc));
		CHECK(wc.opcode == IB_WC_RECV && wc.byte_len == LENGTH && wc.wr_cqe == &to->cqe);
	}
	return true;
}

static bool srq_serves_each_queue_pair_in_order_as_it_wraps(struct fixture *fix)
{
	struct endpoint *from = &fix->a, *to = &fix->b;

	CHECK(create_srq(fix, IB_POLL_SOFTIRQ));
	CHECK(!post_recv(to, dma_sge(to, 0, LENGTH)));
	for (int lap = 0; lap < 3; lap++) {
		fill(from, 0, QUEUE_DEPTH * LENGTH);
		fill(to, 0, 0);
		CHECK(has_room_for(fix, to, QUEUE_DEPTH));
		CHECK(check_transfers(from, to, 0, QUEUE_DEPTH));
		CHECK(holds(to, 0, QUEUE_DEPTH * LENGTH));
		swap(from, to);
	}
	return true;
}

static bool srq_limit_raises_its_event_and_is_then_zero(struct fixture *fix)
{
	enum { LIMIT = QUEUE_DEPTH - 3 };
	struct ib_srq_attr attr = { .max_wr = 2 * QUEUE_DEPTH, .srq_limit = QUEUE_DEPTH + 1 };

	CHECK(create_srq(fix, IB_POLL_SOFTIRQ) && has_room_for(fix, &fix->b, QUEUE_DEPTH));
	CHECK(ib_modify_srq(fix->srq, &attr, IB_SRQ_MAX_WR) == -EOPNOTSUPP);
	CHECK(ib_modify_srq(fix->srq, &attr, IB_SRQ_LIMIT) == -EINVAL);
	attr.srq_limit = LIMIT;
	CHECK(!ib_modify_srq(fix->srq, &attr, IB_SRQ_LIMIT));

	CHECK(check_transfers(&fix->a, &fix->b, 0, 3));
	CHECK(!ib_query_srq(fix->srq, &attr));
	CHECK(attr.srq_limit == LIMIT && attr.max_wr == QUEUE_DEPTH && attr.max_sge == MAX_SGE);
	CHECK(!atomic_read(&fix->srq_limit_events));

	CHECK(check_transfers(&fix->a, &fix->b, 3, 1));
	CHECK(wait_event_timeout(fix->b.wait, atomic_read(&fix->srq_limit_events), WAIT_TIMEOUT));
	CHECK(!ib_query_srq(fix->srq, &attr) && !attr.srq_limit);
	return true;
}

static bool failed_queue_pair_reaches_its_last_wqe_and_leaves_the_srq_alone(struct fixture *fix)
{
	struct ib_qp_attr error = { .qp_state = IB_QPS_ERR };

	CHECK(create_srq(fix, IB_POLL_SOFTIRQ) && has_room_for(fix, &fix->b, QUEUE_DEPTH));
	CHECK(!ib_modify_qp(fix->b.qp, &error, IB_QP_STATE));
	CHECK(wait_event_timeout(fix->b.wait, atomic_read(&fix->b.last_wqe_events), WAIT_TIMEOUT));
	/* On iWARP the other QP fails too, because the connection closes. */
	CHECK(is_iwarp(fix->device) || !atomic_read(&fix->a.last_wqe_events));

	CHECK(fixture_reconnect(fix));
	CHECK(atomic_read(&fix->b.last_wqe_events) == 1);
	fill(&fix->a, 0, QUEUE_DEPTH * LENGTH);
	CHECK(check_transfers(&fix->a, &fix->b, 0, QUEUE_DEPTH));
	return holds(&fix->b, 0, QUEUE_DEPTH * LENGTH);
}

static bool destroyed_queue_pair_frees_the_requests_that_nobody_polled(struct fixture *fix)
{
	enum { COUNT = 5 };

	CHECK(create_srq(fix, IB_POLL_DIRECT) && has_room_for(fix, &fix->b, QUEUE_DEPTH));
	for (int i = 0; i < COUNT; i++)
		CHECK(send_range(&fix->a, 0));
	CHECK(has_room_for(fix, &fix->a, 0));

	ib_destroy_qp(fix->b.qp);
	fix->b.qp = NULL;
	return has_room_for(fix, &fix->a, COUNT);
}

const struct test_case srq_cases[] = {
	EXTENDED_CASE(srq_serves_each_queue_pair_in_order_as_it_wraps),
	EXTENDED_CASE(srq_limit_raises_its_event_and_is_then_zero),
	EXTENDED_CASE(failed_queue_pair_reaches_its_last_wqe_and_leaves_the_srq_alone),
	EXTENDED_CASE(destroyed_queue_pair_frees_the_requests_that_nobody_polled),
	{}
};
