/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Makes this guest's adapter misbehave. This needs the lab's --sabotage. */
#ifndef SABOTAGE_H
#define SABOTAGE_H

#include <stdbool.h>
#include <stdint.h>

/* Documentation/adapter.rst describes these modes. */
enum sabotage_mode {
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

/* @argument is the number of commands that succeed before a refusal, or the seed for garbage. */
void sabotage(enum sabotage_mode mode, uint32_t argument);

/* Returns true if REFUSE_COMMAND has not yet refused a command. */
bool refusal_is_pending(void);

/*
 * Returns the number of contexts, queues, MRs, MWs, AHs and multicast attachments in the
 * adapter.
 */
uint32_t adapter_objects(void);

#endif
