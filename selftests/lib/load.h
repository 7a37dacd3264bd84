/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Traffic from this process and from the kernel, for tests that take the device from under it. */
#ifndef LOAD_H
#define LOAD_H

#include <pthread.h>
#include <stdatomic.h>

#include "endpoint.h"

#define MODULE_PARAMETERS "/sys/module/ferrule_selftest/parameters"

struct load {
	struct endpoint local;
	struct buffer source, sink;
	/* It posts, polls and rings doorbells until load_stop(), whatever comes of that. */
	pthread_t thread;
	atomic_bool stop;
	atomic_ulong rounds, succeeded;
};

/* What ferrule_selftest.ko says of its traffic. */
struct kernel_traffic {
	bool drained;
	int succeeded, pending, fatal_events, last_wqe_events;
};

/* Returns once both kinds flow. With @shared, the kernel receives through a shared queue. */
void load_start(struct load *load, bool shared);

/* Waits until both kinds have carried more. */
void load_await_progress(struct load *load);

/* Shows that the thread still rings doorbells, then ends it, the context and the module. */
void load_stop(struct load *load);

/* Whether the adapter has stopped writing to the process's memory. */
bool load_has_ceased(struct load *load);

struct kernel_traffic kernel_traffic(void);

/* Waits for the kernel's traffic to fail, and for its drain to end. */
struct kernel_traffic await_kernel_drain(void);

/* Whether a new context can move data. */
bool device_works(void);

#endif
