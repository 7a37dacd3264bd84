// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "inject.h"
#include "sabotage.h"
#include "system.h"

#define FAULTS "/sys/kernel/debug/"

/* The fail-nth file stays open, because opening it allocates memory. */
static int fail_nth = -1;

/* Sets one of the fault injector's filters on the call stack of an allocation. */
static void set_filter(const char *name, uint64_t value)
{
	shell("cd " FAULTS " && echo %1$lu | tee failslab/%2$s fail_page_alloc/%2$s", value, name);
}

static void open_fail_nth(void)
{
	set_filter("stacktrace-depth", 0);
	write_number(FAULTS "failslab/ignore-gfp-wait", 0);
	write_number(FAULTS "failslab/verbose", 0);
	write_number(FAULTS "fail_page_alloc/ignore-gfp-wait", 0);
	write_number(FAULTS "fail_page_alloc/min-order", 0);
	write_number(FAULTS "fail_page_alloc/verbose", 0);
	/*
	 * This range matches no caller, so user copies never fail. Otherwise a verb could
	 * succeed and lose only its reply.
	 */
	write_number(FAULTS "fail_usercopy/require-end", 1);
	CHECK((fail_nth = open("/proc/thread-self/fail-nth", O_RDWR | O_CLOEXEC)) >= 0);
}

/* Sets the filter @kind to the address range of the kernel symbols that `grep @which` finds. */
static void filter_symbols(const char *kind, const char *which)
{
	char *ends = shell("grep %s /proc/kallsyms | sort | sed -n '1p;$p'", which), name[32];
	uint64_t first, last;

	CHECK(sscanf(ends, "%lx %*[^\n] %lx", &first, &last) == 2);
	snprintf(name, sizeof(name), "%s-start", kind);
	set_filter(name, first);
	snprintf(name, sizeof(name), "%s-end", kind);
	set_filter(name, last);
}

void inject_near_driver(void)
{
	if (fail_nth < 0)
		open_fail_nth();
	set_filter("stacktrace-depth", 9);
	filter_symbols("require", "' [tT] .*\\[ferrule]$'");
	/*
	 * register_irq_proc() ignores a failure to create a file, and the kernel then warns
	 * when it removes that file.
	 */
	filter_symbols("reject", "-A1 ' register_irq_proc$'");
}

static void fail_at(int nth)
{
	char text[16];

	CHECK(pwrite(fail_nth, text, snprintf(text, sizeof(text), "%d", nth), 0) > 0);
}

void inject(enum step step, int others)
{
	if (step == COMMAND)
		return sabotage(REFUSE_COMMAND, others);
	if (fail_nth < 0)
		open_fail_nth();
	fail_at(others + 1);
}

bool injection_triggered(enum step step)
{
	char left[16] = "";
	bool triggered;

	if (step == COMMAND) {
		triggered = !refusal_is_pending();
		sabotage(BEHAVE, 0);
		return triggered;
	}
	CHECK(pread(fail_nth, left, sizeof(left) - 1, 0) > 0);
	fail_at(0);
	return !atoi(left);
}
