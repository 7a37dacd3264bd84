// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <fcntl.h>
#include <sys/mman.h>

#include "check.h"
#include "log.h"
#include "system.h"

struct log log_watch(void)
{
	struct log log = {
		.kernel = open("/dev/kmsg", O_RDONLY | O_NONBLOCK),
		.own = memfd_create("stderr", 0),
		.real_stderr = dup(STDERR_FILENO),
	};

	CHECK(!lseek(log.kernel, 0, SEEK_END) || !has_kernel_driver());
	CHECK(dup2(log.own, STDERR_FILENO) >= 0);
	return log;
}

bool log_stayed_empty(const struct log *log)
{
	char text[1024] = "";
	bool empty = !pread(log->own, text, sizeof(text) - 1, 0);

	CHECK(dup2(log->real_stderr, STDERR_FILENO) >= 0);
	if (!empty)
		note("%s", text);

	/* The kernel may log unrelated messages at any time. */
	while (memset(text, 0, sizeof(text)), read(log->kernel, text, sizeof(text) - 1) > 0) {
		if (strstr(text, lab_env("DRIVER")) || strstr(text, "infiniband")) {
			note("%s", text);
			empty = false;
		}
	}
	return empty;
}
