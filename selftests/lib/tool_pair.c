// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <string.h>

#include "tool.h"
#include "tool_pair.h"

/* In these three functions, a NULL @peer means that this process runs the tool. */
static void start(struct peer *peer, struct tool *tool, struct tool_spec spec)
{
	if (peer)
		peer_tool_start(peer, spec.command);
	else
		tool_start(tool, spec.command);
}

static bool listens(struct peer *peer, struct tool *tool)
{
	return peer ? peer_tool_listens(peer) : tool_listens(tool);
}

static bool succeeds(struct peer *peer, struct tool *tool, struct tool_spec spec)
{
	const char *summary = spec.summary ?: "^";

	return peer ? peer_tool_succeeds(peer, summary) : tool_succeeds(tool, summary);
}

bool tool_pair_succeeds(struct peer *peer, bool peer_serves, struct tool_spec server,
			struct tool_spec client)
{
	struct peer *server_peer = peer_serves ? peer : NULL;
	struct peer *client_peer = peer_serves ? NULL : peer;
	struct tool tool;
	bool passed = true;

	start(server_peer, &tool, server);
	if (!listens(server_peer, &tool))
		return false;
	start(client_peer, &tool, client);
	/* Over rdma_cm, perftest listens once for its parameters and again for its data. */
	if (strstr(server.command, " -R"))
		passed = listens(server_peer, &tool);
	/* Soft-RoCE drops queued sends when mckey exits, so the sender must exit last. */
	if (strstr(client.command, MCKEY) && client_peer && peer_is_soft_roce(client_peer)) {
		passed = succeeds(server_peer, &tool, server);
		return succeeds(client_peer, &tool, client) && passed;
	}
	passed &= succeeds(client_peer, &tool, client);
	return succeeds(server_peer, &tool, server) && passed;
}
