// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Connects the fixture's two endpoints through rdma_cm, which is the only way on iWARP. */
#include "fixture.h"

#include <linux/inetdevice.h>

#define CM_PORT 18601

#define FAILURES								\
	(BIT(RDMA_CM_EVENT_ADDR_ERROR) | BIT(RDMA_CM_EVENT_CONNECT_ERROR) |	\
	 BIT(RDMA_CM_EVENT_UNREACHABLE) | BIT(RDMA_CM_EVENT_REJECTED))

static int on_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct endpoint *ep = id->context;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		if (ep->id)
			return -EBUSY;
		ep->id = id;
	}
	/* The bit operation's barrier publishes @ep->id. */
	test_and_set_bit(event->event, &ep->cm_events);
	wake_up(&ep->wait);
	return 0;
}

static bool await_cm_event(struct endpoint *ep, enum rdma_cm_event_type type)
{
	wait_event_timeout(ep->wait, READ_ONCE(ep->cm_events) & (BIT(type) | FAILURES),
			   WAIT_TIMEOUT);
	return test_bit_acquire(type, &ep->cm_events);
}

static struct rdma_cm_id *new_id(struct endpoint *ep)
{
	struct rdma_cm_id *id = rdma_create_id(&init_net, on_cm_event, ep, RDMA_PS_TCP, IB_QPT_RC);

	ep->cm_events = 0;
	return IS_ERR(id) ? NULL : id;
}

/* Moves the QP to INIT, which rdma_cm does only for QPs that it created, and fills in @param. */
static bool prepare(struct endpoint *ep, struct rdma_conn_param *param)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT };
	int mask;

	*param = (struct rdma_conn_param){
		.initiator_depth = 16,
		.responder_resources = 16,
		.qp_num = ep->qp->qp_num,
	};
	return !rdma_init_qp_attr(ep->id, &attr, &mask) && !ib_modify_qp(ep->qp, &attr, mask);
}

static int accept_outside_handler(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	int error;

	rdma_lock_handler(id);
	error = rdma_accept(id, param);
	rdma_unlock_handler(id);
	return error;
}

static bool connect_endpoints(struct fixture *fix, struct rdma_cm_id *listener,
			      struct sockaddr *address)
{
	struct endpoint *a = &fix->a, *b = &fix->b;
	struct rdma_conn_param param;

	CHECK(!rdma_bind_addr(listener, address) && !rdma_listen(listener, 1));
	CHECK((a->id = new_id(a)));
	CHECK(!rdma_resolve_addr(a->id, NULL, address, 30000) &&
	      await_cm_event(a, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(!rdma_resolve_route(a->id, 30000) && await_cm_event(a, RDMA_CM_EVENT_ROUTE_RESOLVED));
	CHECK(prepare(a, &param) && !rdma_connect(a->id, &param));
	CHECK(await_cm_event(b, RDMA_CM_EVENT_CONNECT_REQUEST));
	CHECK(prepare(b, &param) && !accept_outside_handler(b->id, &param));
	CHECK(await_cm_event(a, RDMA_CM_EVENT_ESTABLISHED) &&
	      await_cm_event(b, RDMA_CM_EVENT_ESTABLISHED));
	return true;
}

bool fixture_cm_connect(struct fixture *fix)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(CM_PORT) };
	struct net_device *netdev = ib_device_get_netdev(fix->device, PORT);
	struct rdma_cm_id *listener;
	bool connected;

	CHECK(netdev);
	address.sin_addr.s_addr = inet_select_addr(netdev, 0, RT_SCOPE_UNIVERSE);
	dev_put(netdev);

	CHECK((listener = new_id(&fix->b)));
	connected = connect_endpoints(fix, listener, (struct sockaddr *)&address);
	rdma_destroy_id(listener);
	return connected;
}
