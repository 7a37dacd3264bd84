/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* A tool's server and its client: one run by this process, and the other by its peer. */
#ifndef DUET_H
#define DUET_H

#include "peer.h"

struct part {
	const char *command;
	/* A line that it must print, as an extended regular expression. NULL is any. */
	const char *summary;
};

/* Starts the client once the server listens. True if both succeed, as tool_succeeds() judges. */
bool duet_passes(struct peer *peer, bool peer_serves, struct part server, struct part client);

#endif
