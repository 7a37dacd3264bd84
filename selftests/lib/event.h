/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Completion events and asynchronous events: that one comes, and that none does. */
#ifndef EVENT_H
#define EVENT_H

#include "endpoint.h"

/* Waits for the next event on @cq's channel, which must be @cq's. */
void await_cq_event(struct ibv_cq *cq);

/* These cause and take one completion on a connected queue pair; the second also its event. */
void complete_one(struct endpoint *endpoint);
void notify_one(struct endpoint *endpoint);

/* Whether no event is on its way to @endpoint's channel. */
bool no_cq_event(struct endpoint *endpoint);

/* Waits for the next asynchronous event, and acknowledges it. */
struct ibv_async_event await_async_event(struct ibv_context *context);

/* The same, and says whether it is of @type and about @object: a CQ, an SRQ or a queue pair. */
bool async_event_is(struct ibv_context *context, enum ibv_event_type type, const void *object);

/* Takes asynchronous events up to the first of @type. */
void await_event_of_type(struct ibv_context *context, enum ibv_event_type type);

/* Moves the queue pair to SQD, and asks for IBV_EVENT_SQ_DRAINED. */
void endpoint_drain(struct endpoint *endpoint);

/* Whether no asynchronous event is on its way to @endpoint's context, which must be extended. */
bool no_async_event(struct endpoint *endpoint);

#endif
