// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A consumer that keeps sending until something goes wrong, and then drains as a real one does. */
#include "rig.h"

#include <linux/kthread.h>

#define LENGTH SZ_64K
#define BATCH 8

static struct rig *rig;
static struct task_struct *thread;
static struct ib_event_handler handler;

/* These outlast the traffic, for the test to read. */
static const char *state = "idle";
static atomic_t succeeded, pending, fatal_events, last_wqe_events;

static void on_device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	if (event->event == IB_EVENT_DEVICE_FATAL)
		atomic_inc(&fatal_events);
}

/* A shared queue is never flushed, so its requests are not counted as pending. */
static bool post_receive(void)
{
	struct ib_sge sge = dma_sge(&rig->b, 0, LENGTH);
	struct ib_recv_wr wr = { .wr_cqe = &rig->b.cqe, .sg_list = &sge, .num_sge = 1 };

	if (rig->srq)
		return !ib_post_srq_recv(rig->srq, &wr, NULL);
	CHECK(post_recv(&rig->b, sge));
	atomic_inc(&pending);
	return true;
}

static bool post_message(void)
{
	struct ib_sge sge = dma_sge(&rig->a, 0, LENGTH);
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	CHECK(post_send(&rig->a, &wr));
	atomic_inc(&pending);
	return true;
}

/* Takes a completion, if there is one. Returns whether there was, and it was a success. */
static bool take(struct end *end)
{
	struct ib_wc wc;

	if (!kfifo_get(&end->completions, &wc))
		return false;
	if (end == &rig->a || !rig->srq)
		atomic_dec(&pending);
	if (wc.status == IB_WC_SUCCESS)
		atomic_inc(&succeeded);
	return wc.status == IB_WC_SUCCESS;
}

/*
 * It has no timeout, like a consumer that waits for its peer. With a shared queue no flush ends
 * the wait, but only the event.
 */
static bool await(struct end *end)
{
	wait_event_idle(end->wait, !kfifo_is_empty(&end->completions) ||
			atomic_read(&end->last_wqe_events) || kthread_should_stop());
	return take(end) && !kthread_should_stop();
}

static void drain(struct end *end)
{
	ib_drain_qp(end->qp);
	end->needs_drain = false;
	while (!kfifo_is_empty(&end->completions))
		take(end);
}

static int keep_sending(void *unused)
{
	bool working = true;

	for (int i = 0; i < 2 * BATCH && working; i++)
		working = post_receive();
	for (int i = 0; i < BATCH && working; i++)
		working = post_message();
	while (working)
		working = await(&rig->a) && await(&rig->b) && post_receive() && post_message();

	drain(&rig->a);
	drain(&rig->b);
	if (rig->srq)
		wait_event_timeout(rig->b.wait, atomic_read(&rig->b.last_wqe_events), PATIENCE);
	atomic_set(&last_wqe_events, atomic_read(&rig->b.last_wqe_events));
	smp_store_release(&state, "drained");
	return 0;
}

static bool share_receives(void)
{
	struct ib_srq_init_attr init = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 } };
	struct ib_srq *srq = ib_create_srq(rig->pd, &init);

	CHECK(!IS_ERR(srq));
	rig->srq = srq;
	return rig_reconnect(rig);
}

int traffic_start(struct ib_device *device, bool shared)
{
	struct task_struct *new = ERR_PTR(-EIO);

	if (rig)
		return -EBUSY;
	rig = kvzalloc(sizeof(*rig), GFP_KERNEL);
	if (!rig)
		return -ENOMEM;
	atomic_set(&succeeded, 0);
	atomic_set(&pending, 0);
	atomic_set(&fatal_events, 0);
	INIT_IB_EVENT_HANDLER(&handler, device, on_device_event);
	ib_register_event_handler(&handler);

	if (rig_open(rig, device) && (!shared || share_receives()))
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
	if (!rig)
		return;
	if (thread)
		kthread_stop_put(thread);
	ib_unregister_event_handler(&handler);
	rig_close(rig);
	kvfree(rig);
	thread = NULL;
	rig = NULL;
}

int traffic_describe(char *text)
{
	const char *now = smp_load_acquire(&state);

	return sysfs_emit(text, "%s %d %d %d %d\n", now, atomic_read(&succeeded),
			  atomic_read(&pending), atomic_read(&fatal_events),
			  atomic_read(&last_wqe_events));
}
