// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Connecting the rig's two ends on iWARP, where only rdma_cm can. */
#include "rig.h"

#include <linux/inetdevice.h>

#define CM_PORT 18601

#define FAILURES								\
	(BIT(RDMA_CM_EVENT_ADDR_ERROR) | BIT(RDMA_CM_EVENT_CONNECT_ERROR) |	\
	 BIT(RDMA_CM_EVENT_UNREACHABLE) | BIT(RDMA_CM_EVENT_REJECTED))

static int on_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct end *end = id->context;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		if (end->id)
			return -EBUSY;
		end->id = id;
	}
	/* Publishes @end->id. */
	test_and_set_bit(event->event, &end->cm_events);
	wake_up(&end->wait);
	return 0;
}

static bool gets(struct end *end, enum rdma_cm_event_type type)
{
	wait_event_timeout(end->wait, READ_ONCE(end->cm_events) & (BIT(type) | FAILURES), PATIENCE);
	return test_bit_acquire(type, &end->cm_events);
}

static struct rdma_cm_id *new_id(struct end *end)
{
	struct rdma_cm_id *id = rdma_create_id(&init_net, on_cm_event, end, RDMA_PS_TCP, IB_QPT_RC);

	end->cm_events = 0;
	return IS_ERR(id) ? NULL : id;
}

/* Takes the queue pair to INIT, which rdma_cm does only for one that it has made itself. */
static bool prepare(struct end *end, struct rdma_conn_param *param)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT };
	int mask;

	*param = (struct rdma_conn_param){
		.initiator_depth = 16,
		.responder_resources = 16,
		.qp_num = end->qp->qp_num,
	};
	return !rdma_init_qp_attr(end->id, &attr, &mask) && !ib_modify_qp(end->qp, &attr, mask);
}

static int accept_outside_handler(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	int error;

	rdma_lock_handler(id);
	error = rdma_accept(id, param);
	rdma_unlock_handler(id);
	return error;
}

static bool dial(struct rig *rig, struct rdma_cm_id *listener, struct sockaddr *address)
{
	struct end *a = &rig->a, *b = &rig->b;
	struct rdma_conn_param param;

	CHECK(!rdma_bind_addr(listener, address) && !rdma_listen(listener, 1));
	CHECK((a->id = new_id(a)));
	CHECK(!rdma_resolve_addr(a->id, NULL, address, 30000) && gets(a, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(!rdma_resolve_route(a->id, 30000) && gets(a, RDMA_CM_EVENT_ROUTE_RESOLVED));
	CHECK(prepare(a, &param) && !rdma_connect(a->id, &param));
	CHECK(gets(b, RDMA_CM_EVENT_CONNECT_REQUEST));
	CHECK(prepare(b, &param) && !accept_outside_handler(b->id, &param));
	CHECK(gets(a, RDMA_CM_EVENT_ESTABLISHED) && gets(b, RDMA_CM_EVENT_ESTABLISHED));
	return true;
}

bool rig_dial(struct rig *rig)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(CM_PORT) };
	struct net_device *netdev = ib_device_get_netdev(rig->device, PORT);
	struct rdma_cm_id *listener;
	bool connected;

	CHECK(netdev);
	address.sin_addr.s_addr = inet_select_addr(netdev, 0, RT_SCOPE_UNIVERSE);
	dev_put(netdev);

	CHECK((listener = new_id(&rig->b)));
	connected = dial(rig, listener, (struct sockaddr *)&address);
	rdma_destroy_id(listener);
	return connected;
}
