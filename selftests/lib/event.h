/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Waits for completion events and asynchronous events, or shows that none is pending. */
#ifndef EVENT_H
#define EVENT_H

#include "endpoint.h"

/* Waits for the next event on @cq's completion channel, which must be for @cq. */
void await_cq_event(struct ibv_cq *cq);

/*
 * These cause one completion on a connected QP and poll it. generate_cq_event() also arms
 * the CQ and waits for the event.
 */
void generate_completion(struct endpoint *endpoint);
void generate_cq_event(struct endpoint *endpoint);

/* Returns true if no event is pending for @endpoint's completion channel. */
bool no_cq_event(struct endpoint *endpoint);

/* Waits for the next asynchronous event, and acknowledges it. */
struct ibv_async_event await_async_event(struct ibv_context *context);

/*
 * Waits for the next asynchronous event. Returns true if it is of @type and concerns
 * @object, which is a CQ, an SRQ or a QP.
 */
bool async_event_is(struct ibv_context *context, enum ibv_event_type type, const void *object);

/* Consumes asynchronous events up to and including the first of @type. */
void await_event_of_type(struct ibv_context *context, enum ibv_event_type type);

/* Moves the QP to SQD, and requests IBV_EVENT_SQ_DRAINED. */
void endpoint_modify_to_sqd(struct endpoint *endpoint);

/* Returns true if no asynchronous event is pending for @endpoint's context. It needs SRQs. */
bool no_async_event(struct endpoint *endpoint);

/* Returns true if the driver reports that the QP has failed. Call it after an error completion. */
bool endpoint_has_failed(const struct endpoint *endpoint);

#endif
