/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Injects a failure into one step of an operation. */
#ifndef INJECT_H
#define INJECT_H

#include <stdbool.h>

enum step {
	/* A slab or page allocation by this thread. This needs the debug kernel. */
	ALLOCATION,
	/* A command to the adapter. This needs --sabotage. */
	COMMAND,
};

/*
 * Restricts the injection to allocations within nine stack frames of the driver. That
 * excludes the thousands with which other layers populate sysfs.
 */
void inject_near_driver(void);

/* Lets @others steps of the given kind succeed, and makes the next one fail. */
void inject(enum step step, int others);

/* Ends the injection, and returns true if it has made a step fail. */
bool injection_triggered(enum step step);

#endif
