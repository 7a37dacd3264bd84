// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A kernel consumer that keeps sending until an error occurs, and then drains its QPs. */
#include "fixture.h"

#include <linux/kthread.h>

#define LENGTH SZ_64K
#define BATCH 8

static struct fixture *fix;
static struct task_struct *thread;
static struct ib_event_handler handler;

/* These keep their values after the traffic has stopped, for the test to read. */
static const char *state = "idle";
static atomic_t succeeded, pending, fatal_events, last_wqe_events;

static void on_device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	if (event->event == IB_EVENT_DEVICE_FATAL)
		atomic_inc(&fatal_events);
}

/* An SRQ is never flushed, so its receives are not counted as pending. */
static bool post_receive(void)
{
	struct ib_sge sge = dma_sge(&fix->b, 0, LENGTH);
	struct ib_recv_wr wr = { .wr_cqe = &fix->b.cqe, .sg_list = &sge, .num_sge = 1 };

	if (fix->srq)
		return !ib_post_srq_recv(fix->srq, &wr, NULL);
	CHECK(post_recv(&fix->b, sge));
	atomic_inc(&pending);
	return true;
}

static bool post_message(void)
{
	struct ib_sge sge = dma_sge(&fix->a, 0, LENGTH);
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	CHECK(post_send(&fix->a, &wr));
	atomic_inc(&pending);
	return true;
}

/* Consumes a completion if there is one. Returns true only for a successful completion. */
static bool consume_wc(struct endpoint *ep)
{
	struct ib_wc wc;

	if (!kfifo_get(&ep->completions, &wc))
		return false;
	if (ep == &fix->a || !fix->srq)
		atomic_dec(&pending);
	if (wc.status == IB_WC_SUCCESS)
		atomic_inc(&succeeded);
	return wc.status == IB_WC_SUCCESS;
}

/*
 * Waits for a completion without a timeout, like a consumer that waits for its peer. An SRQ
 * is not flushed, so there only IB_EVENT_QP_LAST_WQE_REACHED ends the wait.
 */
static bool await_wc(struct endpoint *ep)
{
	wait_event_idle(ep->wait, !kfifo_is_empty(&ep->completions) ||
			atomic_read(&ep->last_wqe_events) || kthread_should_stop());
	return consume_wc(ep) && !kthread_should_stop();
}

static void drain(struct endpoint *ep)
{
	ib_drain_qp(ep->qp);
	ep->needs_drain = false;
	while (!kfifo_is_empty(&ep->completions))
		consume_wc(ep);
}

static int keep_sending(void *unused)
{
	bool working = true;

	for (int i = 0; i < 2 * BATCH && working; i++)
		working = post_receive();
	for (int i = 0; i < BATCH && working; i++)
		working = post_message();
	while (working)
		working = await_wc(&fix->a) && await_wc(&fix->b) &&
			  post_receive() && post_message();

	drain(&fix->a);
	drain(&fix->b);
	if (fix->srq)
		wait_event_timeout(fix->b.wait, atomic_read(&fix->b.last_wqe_events), WAIT_TIMEOUT);
	atomic_set(&last_wqe_events, atomic_read(&fix->b.last_wqe_events));
	smp_store_release(&state, "drained");
	return 0;
}

static bool create_srq(void)
{
	struct ib_srq_init_attr init = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 } };
	struct ib_srq *srq = ib_create_srq(fix->pd, &init);

	CHECK(!IS_ERR(srq));
	fix->srq = srq;
	return fixture_reconnect(fix);
}

int traffic_start(struct ib_device *device, bool shared)
{
	struct task_struct *new = ERR_PTR(-EIO);

	if (fix)
		return -EBUSY;
	fix = kvzalloc(sizeof(*fix), GFP_KERNEL);
	if (!fix)
		return -ENOMEM;
	atomic_set(&succeeded, 0);
	atomic_set(&pending, 0);
	atomic_set(&fatal_events, 0);
	INIT_IB_EVENT_HANDLER(&handler, device, on_device_event);
	ib_register_event_handler(&handler);

	if (fixture_open(fix, device) && (!shared || create_srq()))
		new = kthread_create(keep_sending, NULL, KBUILD_MODNAME);
	if (IS_ERR(new)) {
		traffic_stop();
		return PTR_ERR(new);
	}
	thread = get_task_struct(new);
	state = "running";
	wake_up_process(thread);
	return 0;
}

void traffic_stop(void)
{
	if (!fix)
		return;
	if (thread)
		kthread_stop_put(thread);
	ib_unregister_event_handler(&handler);
	fixture_close(fix);
	kvfree(fix);
	thread = NULL;
	fix = NULL;
}

int traffic_describe(char *text)
{
	const char *now = smp_load_acquire(&state);

	return sysfs_emit(text, "%s %d %d %d %d\n", now, atomic_read(&succeeded),
			  atomic_read(&pending), atomic_read(&fatal_events),
			  atomic_read(&last_wqe_events));
}
