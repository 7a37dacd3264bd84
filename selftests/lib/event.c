// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Events on one vector keep their order. So to know that none is on its way, it
 * is enough to cause another and to wait for that.
 */
#include "check.h"
#include "event.h"
#include "system.h"

void await_cq_event(struct ibv_cq *cq)
{
	struct ibv_cq *notified;
	void *context;

	CHECK(input_arrives(cq->channel->fd));
	CHECK(!ibv_get_cq_event(cq->channel, &notified, &context));
	CHECK(notified == cq);
	ibv_ack_cq_events(cq, 1);
}

void complete_one(struct endpoint *endpoint)
{
	CHECK(perform(endpoint, request(IBV_WR_RDMA_WRITE, NULL, NULL, 0)) == IBV_WC_SUCCESS);
}

void notify_one(struct endpoint *endpoint)
{
	CHECK(!ibv_req_notify_cq(endpoint->cq, 0));
	complete_one(endpoint);
	await_cq_event(endpoint->cq);
}

bool no_cq_event(struct endpoint *endpoint)
{
	struct endpoint other;

	endpoint_open(&other);
	endpoint_loop_back(&other);
	notify_one(&other);
	endpoint_close(&other);
	return !has_input(endpoint->channel->fd);
}

struct ibv_async_event await_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	CHECK(input_arrives(context->async_fd));
	CHECK(!ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event;
}

bool async_event_is(struct ibv_context *context, enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event = await_async_event(context);

	/* All of the union's pointers are in one place. */
	if (event.event_type == type && event.element.qp == object)
		return true;

	note("the event is \"%s\" about %p, not \"%s\" about %p",
	     ibv_event_type_str(event.event_type), event.element.qp, ibv_event_type_str(type), object);
	return false;
}

void await_event_of_type(struct ibv_context *context, enum ibv_event_type type)
{
	while (await_async_event(context).event_type != type)
		;
}

void endpoint_drain(struct endpoint *endpoint)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	CHECK(!(errno = ibv_modify_qp(endpoint->qp, &attr,
				      IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY)));
}

bool no_async_event(struct endpoint *endpoint)
{
	struct endpoint other = endpoint_sibling(endpoint);
	bool first;

	endpoint_create_srq(&other, 1, 1);
	endpoint_create_qp(&other, IBV_QPT_RC);
	/* The core allows no step from RESET to ERR. */
	if (!is_iwarp())
		endpoint_listen(&other, &other.address);
	endpoint_set_state(&other, IBV_QPS_ERR);
	first = async_event_is(other.context, IBV_EVENT_QP_LAST_WQE_REACHED, other.qp);
	endpoint_destroy_qp(&other);
	CHECK(!(errno = ibv_destroy_srq(other.srq)));
	return first;
}
