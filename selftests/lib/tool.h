/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Runs an unmodified RDMA tool with tool_preload.so. */
#ifndef TOOL_H
#define TOOL_H

#include <stdbool.h>
#include <sys/types.h>

/* The group is an IPv4 address, because rdma_cm has no other multicast on RoCEv2. */
#define MCKEY "mckey -m 239.1.0.1 -b guest$FERRULE_GUEST"

/* mckey and udaddy print this once they have received every datagram. */
#define TRANSFERRED "^data transfers complete"

struct tool {
	pid_t pid;
	/* The pipes from the tool's standard output and to its standard input. */
	int pipe, input;
	/* The length of @output, and how much of it tool_listens() has consumed. */
	size_t length, scanned;
	char output[16384];
};

/* Starts @command through the shell. The tool is killed when the calling process exits. */
void tool_start(struct tool *tool, const char *command);

/* Waits until the tool next listens or joins a multicast group. Returns false if it exits first. */
bool tool_listens(struct tool *tool);

/*
 * Lets the tool make its second connection or leave its multicast group, and waits for it
 * to exit. Returns true if it exited with 0, printed a line that matches @summary, reported
 * no bad data, and used only the driver and the provider that the lab's options chose.
 */
bool tool_succeeds(struct tool *tool, const char *summary);

/* Waits for the tool to exit with any status. Returns false if it hangs and has to be killed. */
bool tool_ends(struct tool *tool);

#endif
