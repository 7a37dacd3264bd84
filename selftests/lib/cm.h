/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Connects an endpoint's QP through rdma_cm, step by step. iWARP has no other way to
 * connect. Only the functions that return an event wait for the other end.
 */
#ifndef CM_H
#define CM_H

#include <rdma/rdma_cma.h>

#include "endpoint.h"

struct cm_event {
	enum rdma_cm_event_type type;
	int status;
	uint8_t initiator_depth, responder_resources;
	/* The private data, as a NUL-terminated string. */
	char *text;
};

#define ASSERT_CM_EVENT(expected, seen) \
	ASSERT_STREQ(rdma_event_str(expected), rdma_event_str((seen).type))

/* Listens on the endpoint's IP address, and stores the port in @endpoint->address. */
void cm_listen(struct endpoint *endpoint);

/* Creates the endpoint's rdma_cm_id, and resolves the address of @remote and the route to it. */
void cm_resolve(struct endpoint *endpoint, const struct address *remote);

/* These send @text, which may be NULL, as private data. cm_accept() returns 0 or an errno value. */
void cm_connect(struct endpoint *endpoint, const struct address *remote, const char *text);
int cm_accept(struct endpoint *endpoint, const char *text);

/* Waits for the next event. The ID of a connection request becomes @endpoint->id. */
struct cm_event cm_await(struct endpoint *endpoint);

/* Waits for the next event, and fails unless it is of @type. */
struct cm_event cm_expect(struct endpoint *endpoint, enum rdma_cm_event_type type);

/* Connects two endpoints of this process. */
void cm_pair(struct endpoint *active, struct endpoint *passive);

/* Makes librdmacm open its own contexts, which it keeps until the process exits. */
void cm_open_devices(void);

#endif
