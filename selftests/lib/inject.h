/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Making one step of an operation fail. */
#ifndef INJECT_H
#define INJECT_H

#include <stdbool.h>

enum step {
	/* Of a slab object or a page, by the kernel for this thread. It needs the debug kernel. */
	ALLOCATION,
	/* To the adapter. It needs --sabotage. */
	COMMAND,
};

/*
 * From now on counts only allocations within nine calls of the driver. That
 * leaves out the thousands with which other layers fill sysfs.
 */
void inject_near_driver(void);

/* Lets @others steps of that kind work, and has the next one fail. */
void inject(enum step step, int others);

/* Ends that, and returns whether a step has failed. */
bool injection_struck(enum step step);

#endif
