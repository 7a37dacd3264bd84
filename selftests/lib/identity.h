/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Identifies the driver and the provider behind a context. */
#ifndef IDENTITY_H
#define IDENTITY_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* The prefixes of the lines that tool_preload.so adds to a tool's output. */
#define PRELOAD_CONTEXT "tool_preload: context: "
#define PRELOAD_LISTENING "tool_preload: listening"

struct identity {
	char text[64];
};

/*
 * Returns "MODULE/LIBRARY": the kernel module that is bound to the guest's adapter, and the
 * library that implements the context's post_send.
 */
struct identity context_identity(struct ibv_context *context);

/* Returns the identity of the driver and the provider that the lab's options chose. */
struct identity requested_identity(void);

/* Returns true if the adapter, the driver and the provider all have the extensions. */
bool has_extended_queues(void);

#endif
