// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Connections through rdma_cm, whose messages use QP1 on RoCEv2 and TCP on iWARP. */
#include <rdma/rdma_cma.h>

#include "harness.h"

#define CM_PORT 18601

FIXTURE(connections) {
	struct rdma_event_channel *client_events, *server_events;
	struct rdma_cm_id *listener;
	struct sockaddr_in address;
	struct endpoint objects;
};

FIXTURE_SETUP(connections)
{
	struct ibv_pd *pd;

	self->address = guest_address(this_guest(), CM_PORT);
	CHECK(self->client_events = rdma_create_event_channel());
	CHECK(self->server_events = rdma_create_event_channel());
	CHECK(!rdma_create_id(self->server_events, &self->listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(self->listener, (struct sockaddr *)&self->address));
	CHECK(!rdma_listen(self->listener, 1));

	CHECK(pd = ibv_alloc_pd(self->listener->verbs));
	endpoint_init(&self->objects, pd);
}

FIXTURE_TEARDOWN(connections)
{
	EXPECT_EQ(0, rdma_destroy_id(self->listener));
}

static struct rdma_cm_id *await_event(struct rdma_event_channel *channel,
				      enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	CHECK(await_readable(channel->fd));
	CHECK(!rdma_get_cm_event(channel, &event));
	if (event->event != type)
		note("got %s, status %d", rdma_event_str(event->event), event->status);
	CHECK(event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void add_qp(struct rdma_cm_id *id, const struct endpoint *objects)
{
	struct ibv_qp_init_attr attr = endpoint_qp_attr(objects, IBV_QPT_RC);

	CHECK(!rdma_create_qp(id, objects->pd, &attr));
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

static struct rdma_cm_id *request_connection(FIXTURE_DATA(connections) *self)
{
	struct rdma_cm_id *client;

	CHECK(!rdma_create_id(self->client_events, &client, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(client, NULL, (struct sockaddr *)&self->address, 30000));
	await_event(self->client_events, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(client, 30000));
	await_event(self->client_events, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(client, &self->objects);
	CHECK(!rdma_connect(client, NULL));
	return client;
}

TEST_F(connections, a_hundred_cycles_leave_no_resource_behind)
{
	struct usage before = usage_snapshot();

	for (int cycle = 0; cycle < 100; cycle++) {
		struct rdma_cm_id *client = request_connection(self), *server;

		server = await_event(self->server_events, RDMA_CM_EVENT_CONNECT_REQUEST);
		add_qp(server, &self->objects);
		ASSERT_EQ(0, rdma_accept(server, NULL));
		await_event(self->client_events, RDMA_CM_EVENT_ESTABLISHED);
		await_event(self->server_events, RDMA_CM_EVENT_ESTABLISHED);

		self->objects.qp = client->qp;
		ASSERT_TRUE(loopback_write_works(&self->objects, 100 + cycle));

		ASSERT_EQ(0, rdma_disconnect(client));
		await_event(self->server_events, RDMA_CM_EVENT_DISCONNECTED);
		ASSERT_EQ(0, rdma_disconnect(server));
		await_event(self->client_events, RDMA_CM_EVENT_DISCONNECTED);
		destroy(client);
		destroy(server);
	}
	EXPECT_TRUE(usage_equals(&before));
}

TEST_F(connections, rejection_reaches_the_client)
{
	struct usage before = usage_snapshot();
	struct rdma_cm_id *client = request_connection(self);
	struct rdma_cm_id *server = await_event(self->server_events, RDMA_CM_EVENT_CONNECT_REQUEST);

	ASSERT_EQ(0, rdma_reject(server, NULL, 0));
	await_event(self->client_events, RDMA_CM_EVENT_REJECTED);
	ASSERT_EQ(0, rdma_destroy_id(server));
	destroy(client);
	EXPECT_TRUE(usage_equals(&before));
}
