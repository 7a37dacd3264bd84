/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Ordering this guest's adapter to misbehave, under the lab's --sabotage. */
#ifndef SABOTAGE_H
#define SABOTAGE_H

#include <stdbool.h>
#include <stdint.h>

/* See Documentation/adapter.rst. */
enum order {
	BEHAVE,
	REFUSE_COMMAND,
	STALL,
	DIE,
	GARBLE_REPLIES,
	GARBLE_COMPLETIONS,
	GARBLE_COMPLETION_EVENTS,
	GARBLE_ASYNC_EVENTS,
	INVENT_EVENTS,
	HANG_UP,
};

/* @argument is how many commands go before the refusal, or the seed of the garbage. */
void sabotage(enum order order, uint32_t argument);

/* Whether the command that is to be refused has yet to come. */
bool refusal_is_pending(void);

/* The contexts, queues, regions, windows, address handles and attachments in the adapter. */
uint32_t adapter_objects(void);

#endif
