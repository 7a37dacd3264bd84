/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Runs a tool's server and its client, one in this process and the other in the peer. */
#ifndef TOOL_PAIR_H
#define TOOL_PAIR_H

#include "peer.h"

struct tool_spec {
	const char *command;
	/* An extended regular expression for a line that the tool must print. NULL matches any. */
	const char *summary;
};

/*
 * Starts the server, and then the client once the server listens. Returns true if
 * tool_succeeds() holds for both.
 */
bool tool_pair_succeeds(struct peer *peer, bool peer_serves, struct tool_spec server,
			struct tool_spec client);

#endif
