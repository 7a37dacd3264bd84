// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What a program sees of the faults that ferrule-ctl injects. */
#include "helper.h"

static struct endpoint pair[2];

static void connect_adapters(void)
{
	create_pair(pair, open_device(0), open_device(1));
	verify_pair(pair);
}

static enum ibv_port_state port_state(struct ibv_context *context)
{
	struct ibv_port_attr port;

	CHECK_EQ(0, ibv_query_port(context, 1, &port));
	return port.state;
}

CASE(link_down)
{
	connect_adapters();
	CHECK_EQ(0, system("ferrule-ctl link host:2 down"));
	await_event(pair[1].context, IBV_EVENT_PORT_ERR);
	CHECK_EQ(IBV_PORT_DOWN, port_state(pair[1].context));
	CHECK_EQ(IBV_PORT_ACTIVE, port_state(pair[0].context));
	CHECK_EQ(0, system("grep -q DOWN /sys/class/infiniband/ferrule1/ports/1/state"));
	CHECK_EQ(IBV_WC_RETRY_EXC_ERR, execute(&pair[0], IBV_WR_RDMA_WRITE, 1));

	CHECK_EQ(0, system("ferrule-ctl link host:2 up"));
	await_event(pair[1].context, IBV_EVENT_PORT_ACTIVE);
	connect_adapters();
}

CASE(adapter_death)
{
	connect_adapters();
	post_receive(&pair[1]);
	CHECK_EQ(0, system("ferrule-ctl kill host:2"));
	await_event(pair[1].context, IBV_EVENT_DEVICE_FATAL);
	CHECK_EQ(IBV_WC_WR_FLUSH_ERR, await_completion(&pair[1]).status);
	CHECK_EQ(IBV_WC_WR_FLUSH_ERR, execute(&pair[1], IBV_WR_SEND, 1));
	CHECK_EQ(IBV_WC_RETRY_EXC_ERR, execute(&pair[0], IBV_WR_RDMA_WRITE, 1));

	CHECK_EQ(0, system("ferrule-ctl heal"));
	destroy_pair(pair);
	connect_adapters();
}

CASE(failed_qp)
{
	struct endpoint bystanders[2];
	char order[64];

	connect_adapters();
	create_pair(bystanders, pair[0].context, pair[1].context);
	post_receive(&pair[1]);
	snprintf(order, sizeof(order), "ferrule-ctl fail-qp host:2 --qp %u", pair[1].qp->qp_num);
	CHECK_EQ(0, system(order));
	await_event(pair[1].context, IBV_EVENT_QP_FATAL);
	CHECK_EQ(IBV_WC_WR_FLUSH_ERR, await_completion(&pair[1]).status);
	verify_pair(bystanders);
}

/* The second adapter's link is down at the start, and a scenario brings it up. */
CASE(link_comes_up)
{
	struct ibv_context *context = open_device(1);

	AWAIT(port_state(context) == IBV_PORT_ACTIVE);
	connect_adapters();
}

/* No response arrives before the requester has used up its retries. */
CASE(unanswered)
{
	create_pair(pair, open_device(0), open_device(0));
	CHECK_EQ(IBV_WC_RETRY_EXC_ERR, execute(&pair[0], IBV_WR_RDMA_WRITE, 1));
}
