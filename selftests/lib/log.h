/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Programs probe a device by asking, so a refusal must log nothing. */
#ifndef LOG_H
#define LOG_H

#include <stdbool.h>

struct log {
	int kernel, own, real_stderr;
};

/* Starts to watch the kernel's log, and takes over standard error. */
struct log log_watch(void);

/* Gives standard error back. Whether neither got a line about RDMA; a note shows any. */
bool log_stayed_empty(const struct log *log);

#endif
