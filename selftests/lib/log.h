/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Checks that a failed verb logs nothing, because programs probe for features by calling verbs. */
#ifndef LOG_H
#define LOG_H

#include <stdbool.h>

struct log {
	int kernel, own, real_stderr;
};

/* Starts to watch the kernel log, and captures standard error. */
struct log log_watch(void);

/*
 * Restores standard error. Returns true if it stayed empty and the kernel logged nothing
 * about RDMA. A note shows any such line.
 */
bool log_stayed_empty(const struct log *log);

#endif
