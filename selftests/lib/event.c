// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Events on one vector are delivered in order. To show that no event is pending, it is
 * therefore enough to cause another event and to wait for that one.
 */
#include "check.h"
#include "event.h"
#include "pair.h"
#include "system.h"
#include "wr.h"

void await_cq_event(struct ibv_cq *cq)
{
	struct ibv_cq *notified;
	void *context;

	CHECK(await_readable(cq->channel->fd));
	CHECK(!ibv_get_cq_event(cq->channel, &notified, &context));
	CHECK(notified == cq);
	ibv_ack_cq_events(cq, 1);
}

void generate_completion(struct endpoint *endpoint)
{
	CHECK(post_and_wait(endpoint, make_wr(IBV_WR_RDMA_WRITE, NULL, NULL, 0)) == IBV_WC_SUCCESS);
}

void generate_cq_event(struct endpoint *endpoint)
{
	CHECK(!ibv_req_notify_cq(endpoint->cq, 0));
	generate_completion(endpoint);
	await_cq_event(endpoint->cq);
}

bool no_cq_event(struct endpoint *endpoint)
{
	struct endpoint other;

	endpoint_open(&other);
	endpoint_loop_back(&other);
	generate_cq_event(&other);
	endpoint_close(&other);
	return !is_readable(endpoint->channel->fd);
}

struct ibv_async_event await_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	CHECK(await_readable(context->async_fd));
	CHECK(!ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event;
}

bool async_event_is(struct ibv_context *context, enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event = await_async_event(context);

	/* The pointers in the union overlap, so any of them identifies the object. */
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

void endpoint_modify_to_sqd(struct endpoint *endpoint)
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
	/* ib_core does not allow the transition from RESET to ERR. */
	if (!is_iwarp())
		endpoint_modify_to_rtr(&other, &other.address);
	endpoint_set_state(&other, IBV_QPS_ERR);
	first = async_event_is(other.context, IBV_EVENT_QP_LAST_WQE_REACHED, other.qp);
	endpoint_destroy_qp(&other);
	CHECK(!(errno = ibv_destroy_srq(other.srq)));
	return first;
}

bool endpoint_has_failed(const struct endpoint *endpoint)
{
	/* On iWARP, upstream's driver reports the event but does not change the QP's state. */
	if (is_iwarp() && lab_env_is("DRIVER", "erdma"))
		return await_async_event(endpoint->context).event_type == IBV_EVENT_QP_FATAL;
	/*
	 * On iWARP, a base QP's state is the driver's own copy, which changes only with a
	 * later event.
	 */
	if (is_iwarp() && !has_extended_queues())
		AWAIT(endpoint_state(endpoint) == IBV_QPS_ERR);
	return endpoint_state(endpoint) == IBV_QPS_ERR;
}
