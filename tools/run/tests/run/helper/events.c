// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Waiting for completion events and for those of the connection manager. */
#include "helper.h"

#include <arpa/inet.h>

static struct endpoint pair[2];
static struct rdma_event_channel *cm_channel;

/* A kind of event: its descriptor, a way to cause one, and a way to take one. */
struct source {
	int fd;
	void (*cause)(void);
	int (*take)(void);
};

static void cause_cq_event(void)
{
	struct ibv_wc wc;

	CHECK_EQ(0, ibv_req_notify_cq(pair[0].cq, 0));
	post_send(&pair[0], IBV_WR_RDMA_WRITE, 1);
	while (!ibv_poll_cq(pair[0].cq, 1, &wc))
		sched_yield();
	CHECK_EQ(IBV_WC_SUCCESS, wc.status);
}

static int take_cq_event(void)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(pair[0].channel, &cq, &context))
		return errno;
	CHECK(cq == pair[0].cq);
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static void cause_cm_event(void)
{
	struct sockaddr_in to = { .sin_family = AF_INET };
	struct rdma_cm_id *id;

	to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	CHECK(!rdma_create_id(cm_channel, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 1000));
}

static int take_cm_event(void)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(cm_channel, &event))
		return errno;
	CHECK_EQ(RDMA_CM_EVENT_ADDR_RESOLVED, event->event);
	return rdma_ack_cm_event(event);
}

/* Opens the source called "cq" or "cm". */
static struct source open_source(const char *name)
{
	if (!strcmp(name, "cm")) {
		CHECK(cm_channel = rdma_create_event_channel());
		return (struct source){ cm_channel->fd, cause_cm_event, take_cm_event };
	}
	create_pair(pair, open_device(0), open_device(0));
	return (struct source){ pair[0].channel->fd, cause_cq_event, take_cq_event };
}

static atomic_int cleanups, signals;

static void count_cleanup(void *unused)
{
	cleanups += !unused;
}

static void *take_event(void *source)
{
	long result;

	pthread_cleanup_push(count_cleanup, NULL);
	result = ((struct source *)source)->take();
	pthread_cleanup_pop(0);
	return (void *)result;
}

static pthread_t start_waiter(struct source *source)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, take_event, source));
	await_blocked_on(source->fd);
	return thread;
}

static long result_of(pthread_t thread)
{
	void *result;

	CHECK(!pthread_join(thread, &result));
	return (long)result;
}

CASE(cancellation)
{
	struct source source = open_source(arguments[0]);
	pthread_t waiter = start_waiter(&source);

	CHECK(!pthread_cancel(waiter));
	CHECK_EQ(PTHREAD_CANCELED, result_of(waiter));
	CHECK_EQ(1, cleanups);
	waiter = start_waiter(&source);
	source.cause();
	CHECK_EQ(0, result_of(waiter));
}

static void count_signal(int signal)
{
	signals += signal == SIGUSR1;
}

CASE(interruption)
{
	struct sigaction action = { .sa_handler = count_signal };
	struct source source = open_source(arguments[0]);
	pthread_t waiter = start_waiter(&source);

	CHECK(!sigaction(SIGUSR1, &action, NULL) && !pthread_kill(waiter, SIGUSR1));
	CHECK_EQ(EINTR, result_of(waiter));

	action.sa_flags = SA_RESTART;
	waiter = start_waiter(&source);
	CHECK(!sigaction(SIGUSR1, &action, NULL) && !pthread_kill(waiter, SIGUSR1));
	AWAIT(signals == 2);
	source.cause();
	CHECK_EQ(0, result_of(waiter));
}

static bool is_readable(int fd, int timeout)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout) == 1;
}

CASE(nonblocking)
{
	struct source source = open_source(arguments[0]);

	CHECK(!fcntl(source.fd, F_SETFL, O_NONBLOCK));
	CHECK_EQ(EAGAIN, source.take());
	source.cause();
	source.cause();
	for (int i = 0; i < 2; i++) {
		CHECK(is_readable(source.fd, -1));
		CHECK_EQ(0, source.take());
	}
	CHECK(!is_readable(source.fd, 0));
	CHECK_EQ(EAGAIN, source.take());
}

/* Causes more completion events than the channel's pipe holds, and returns how many. */
static int overfill(int fd)
{
	int count = fcntl(fd, F_GETPIPE_SZ) / sizeof(uint64_t) + 100;

	CHECK(count > 100);
	for (int i = 0; i < count; i++)
		cause_cq_event();
	return count;
}

CASE(many_completion_events)
{
	struct source source = open_source("cq");

	for (int count = overfill(source.fd); count; count--)
		CHECK_EQ(0, source.take());
	CHECK(!is_readable(source.fd, 0));
}

CASE(unread_completion_events)
{
	struct source source = open_source("cq");
	struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_qp_init_attr attributes;
	struct endpoint other = pair[0];
	struct ibv_cq *cq;
	void *context;

	overfill(source.fd);
	CHECK_EQ(0, source.take());

	/* Another CQ of the channel has an event behind them, from a flush. */
	CHECK(other.cq = ibv_create_cq(other.context, 4, NULL, other.channel, 0));
	attributes = qp_attributes(&other);
	CHECK(other.qp = ibv_create_qp(other.pd, &attributes));
	CHECK_EQ(0, ibv_modify_qp(other.qp, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				  IBV_QP_ACCESS_FLAGS));
	CHECK_EQ(0, ibv_req_notify_cq(other.cq, 0));
	post_receive(&other);
	state.qp_state = IBV_QPS_ERR;
	CHECK_EQ(0, ibv_modify_qp(other.qp, &state, IBV_QP_STATE));

	CHECK_EQ(0, ibv_destroy_qp(pair[0].qp));
	CHECK_EQ(0, ibv_destroy_cq(pair[0].cq));
	CHECK(!ibv_get_cq_event(other.channel, &cq, &context) && cq == other.cq);
	CHECK(!is_readable(source.fd, 0));
}
