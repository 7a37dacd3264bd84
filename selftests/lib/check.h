/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Checks and diagnostics for code that cannot use the harness's assertions: the helpers,
 * and everything that runs in a peer.
 */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define KIB 1024UL
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define PAGE ((size_t)getpagesize())
/* The size that one page of page table entries maps. */
#define HUGE_PAGE (PAGE / sizeof(void *) * PAGE)

#define STR_TOKEN(number) #number
#define STR(macro) STR_TOKEN(macro)

#define NOTE_MAX 256

/* Prints one line of KTAP diagnostics. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes note() pass its lines to @sink instead of printing them. */
void set_note_sink(void (*sink)(const char *text));

/* Fails the test case, or ends the peer, unless @condition holds. */
#define CHECK(condition)							\
	do {									\
		if (!(condition)) {						\
			note("%s:%d: failed: %s (errno: %s)", __FILE__,		\
			     __LINE__, #condition, strerror(errno));		\
			_exit(1);						\
		}								\
	} while (0)

/*
 * Returns the monotonic time in seconds. A test may assert a lower bound on a duration, but
 * never an upper bound.
 */
double now(void);

/*
 * Returns the time at which a wait gives up. A deadline only turns a hang into a failure
 * with a line number.
 */
double deadline(void);
bool expired(double deadline);

/* Polls until @condition holds, and fails at the deadline. */
#define AWAIT(condition)							\
	for (double until = deadline(); !(condition); usleep(10000))		\
		CHECK(!expired(until))

/* Return true if @fd is readable. await_readable() waits until the deadline. */
bool await_readable(int fd);
bool is_readable(int fd);

#endif
