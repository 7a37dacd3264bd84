/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The peer's process, which executes the test's calls. */
#ifndef SERVER_H
#define SERVER_H

#include <sys/types.h>

/* Forks a process that executes the calls on @socket, and closes @unused in that process. */
pid_t server_start(int socket, int unused);

#endif
