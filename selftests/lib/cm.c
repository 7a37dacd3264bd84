// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "check.h"
#include "cm.h"

/* This is below the ephemeral ports, because rdma_cm does not know which of them TCP uses. */
#define FIRST_PORT 18700
#define BACKLOG 8
#define RESOLVE_MS 30000
/* If the ARP reply comes before the kernel has queued the request, only the timeout completes it. */
#define RESOLVE_ATTEMPT_MS 250

static struct rdma_cm_id *new_id(struct endpoint *endpoint)
{
	struct rdma_cm_id *id;

	if (!endpoint->cm_events)
		CHECK(endpoint->cm_events = rdma_create_event_channel());
	CHECK(!rdma_create_id(endpoint->cm_events, &id, NULL, RDMA_PS_TCP));
	return id;
}

void cm_listen(struct endpoint *endpoint)
{
	struct address *own = &endpoint->address;

	endpoint->listener = new_id(endpoint);
	for (own->port = FIRST_PORT;; own->port++) {
		union socket_address address = socket_address(own->gid, own->port);

		if (!rdma_bind_addr(endpoint->listener, &address.any))
			break;
		CHECK(errno == EADDRINUSE);
	}
	CHECK(!rdma_listen(endpoint->listener, BACKLOG));
}

/*
 * Moves the QP to INIT, which rdma_cm does only for QPs that it created, and returns the
 * connection parameters.
 */
static struct rdma_conn_param prepare(struct endpoint *endpoint, const char *text)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask;

	CHECK(!rdma_init_qp_attr(endpoint->id, &attr, &mask));
	CHECK(!(errno = ibv_modify_qp(endpoint->qp, &attr, mask)));
	return (struct rdma_conn_param){
		.private_data = text,
		.private_data_len = text ? strlen(text) : 0,
		.initiator_depth = endpoint->settings.max_rd_atomic,
		.responder_resources = endpoint->settings.max_dest_rd_atomic,
		.srq = !!endpoint->srq,
		.qp_num = endpoint->qp->qp_num,
	};
}

void cm_resolve(struct endpoint *endpoint, const struct address *remote)
{
	union socket_address address = socket_address(remote->gid, remote->port);
	int attempts = RESOLVE_MS / RESOLVE_ATTEMPT_MS;
	struct cm_event event;

	endpoint->id = new_id(endpoint);
	do {
		CHECK(attempts--);
		CHECK(!rdma_resolve_addr(endpoint->id, NULL, &address.any, RESOLVE_ATTEMPT_MS));
		event = cm_await(endpoint);
	} while (event.type == RDMA_CM_EVENT_ADDR_ERROR && event.status == -ETIMEDOUT);
	CHECK(event.type == RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(endpoint->id, RESOLVE_MS));
	cm_expect(endpoint, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void cm_connect(struct endpoint *endpoint, const struct address *remote, const char *text)
{
	struct rdma_conn_param param;

	cm_resolve(endpoint, remote);
	param = prepare(endpoint, text);
	CHECK(!rdma_connect(endpoint->id, &param));
}

int cm_accept(struct endpoint *endpoint, const char *text)
{
	struct rdma_conn_param param = prepare(endpoint, text);

	return rdma_accept(endpoint->id, &param) ? errno : 0;
}

struct cm_event cm_await(struct endpoint *endpoint)
{
	struct rdma_cm_event *event;
	struct cm_event copy;

	CHECK(await_readable(endpoint->cm_events->fd));
	CHECK(!rdma_get_cm_event(endpoint->cm_events, &event));
	copy = (struct cm_event){
		.type = event->event,
		.status = event->status,
		.initiator_depth = event->param.conn.initiator_depth,
		.responder_resources = event->param.conn.responder_resources,
		.text = strndup(event->param.conn.private_data ?: "", event->param.conn.private_data_len),
	};
	if (copy.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		CHECK(!endpoint->id);
		endpoint->id = event->id;
	}
	CHECK(!rdma_ack_cm_event(event));
	return copy;
}

struct cm_event cm_expect(struct endpoint *endpoint, enum rdma_cm_event_type type)
{
	struct cm_event event = cm_await(endpoint);

	if (event.type != type)
		note("got %s with status %d, not %s", rdma_event_str(event.type), event.status,
		     rdma_event_str(type));
	CHECK(event.type == type);
	return event;
}

void cm_pair(struct endpoint *active, struct endpoint *passive)
{
	cm_listen(passive);
	cm_connect(active, &passive->address, NULL);
	cm_expect(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(!cm_accept(passive, NULL));
	cm_expect(passive, RDMA_CM_EVENT_ESTABLISHED);
	cm_expect(active, RDMA_CM_EVENT_ESTABLISHED);
}

void cm_open_devices(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	CHECK(contexts);
	rdma_free_devices(contexts);
}
