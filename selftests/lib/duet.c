// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <string.h>

#include "duet.h"
#include "tool.h"

/* In each of these, @peer is NULL for the tool that this process runs. */
static void start(struct peer *peer, struct tool *tool, struct part part)
{
	if (peer)
		peer_tool_start(peer, part.command);
	else
		tool_start(tool, part.command);
}

static bool listens(struct peer *peer, struct tool *tool)
{
	return peer ? peer_tool_listens(peer) : tool_listens(tool);
}

static bool succeeds(struct peer *peer, struct tool *tool, struct part part)
{
	const char *summary = part.summary ?: "^";

	return peer ? peer_tool_succeeds(peer, summary) : tool_succeeds(tool, summary);
}

bool duet_passes(struct peer *peer, bool peer_serves, struct part server, struct part client)
{
	struct peer *serving = peer_serves ? peer : NULL, *calling = peer_serves ? NULL : peer;
	struct tool tool;
	bool passed = true;

	start(serving, &tool, server);
	if (!listens(serving, &tool))
		return false;
	start(calling, &tool, client);
	/* Over rdma_cm, perftest listens once for its parameters and again for its data. */
	if (strstr(server.command, " -R"))
		passed = listens(serving, &tool);
	/* Soft-RoCE drops what is still queued when mckey ends, so that sender ends last. */
	if (strstr(client.command, MCKEY) && calling && peer_is_soft_roce(calling)) {
		passed = succeeds(serving, &tool, server);
		return succeeds(calling, &tool, client) && passed;
	}
	passed &= succeeds(calling, &tool, client);
	return succeeds(serving, &tool, server) && passed;
}
