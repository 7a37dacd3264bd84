/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Diagnostics for code that cannot use the harness's assertions: the helpers,
 * and whatever runs in a peer.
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
/* What one page of page table entries maps. */
#define HUGE_PAGE (PAGE / sizeof(void *) * PAGE)

#define TEXT(number) #number
#define NUMBER(macro) TEXT(macro)

#define NOTE_MAX 256

/* Prints one line of KTAP diagnostics. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Hands this process's notes to @sink instead of printing them. */
void divert_notes(void (*sink)(const char *text));

/* Fails the test case, or ends the peer, unless @condition holds. */
#define CHECK(condition)							\
	do {									\
		if (!(condition)) {						\
			note("%s:%d: failed: %s (errno: %s)", __FILE__,		\
			     __LINE__, #condition, strerror(errno));		\
			_exit(1);						\
		}								\
	} while (0)

/* Seconds. A test may show that something was not early, never that it was not late. */
double now(void);

/*
 * Deadlines only turn a hang into a failure with a line number. No test passes
 * because time has gone by.
 */
double deadline(void);
bool expired(double deadline);

/* Waits for something that the system does in the background without notice. */
#define AWAIT(condition)							\
	for (double until = deadline(); !(condition); usleep(10000))		\
		CHECK(!expired(until))

/* Whether @fd can be read: before a deadline, and right now. */
bool input_arrives(int fd);
bool has_input(int fd);

#endif
