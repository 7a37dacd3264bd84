/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Which driver and which provider are behind a context. */
#ifndef IDENTITY_H
#define IDENTITY_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Begin the lines that witness.so adds to a tool's output. */
#define WITNESS_CONTEXT "witness: context: "
#define WITNESS_LISTENING "witness: listening"

struct identity {
	char text[64];
};

/*
 * "MODULE/LIBRARY": the kernel module that is bound to the guest's adapter,
 * and the library whose code posts the context's requests.
 */
struct identity context_identity(struct ibv_context *context);

/* The same for the driver and provider that the lab was asked for. */
struct identity requested_identity(void);

/* Whether adapter, driver and provider all have the extensions, so that queues opt in. */
bool has_extended_queues(void);

#endif
