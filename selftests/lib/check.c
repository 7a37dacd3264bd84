// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "check.h"

#define WAIT_TIMEOUT_SECONDS 90

static void print_note(const char *text)
{
	fprintf(stderr, "# %s\n", text);
}

static void (*note_sink)(const char *text) = print_note;

void set_note_sink(void (*sink)(const char *text))
{
	note_sink = sink;
}

void note(const char *format, ...)
{
	char text[NOTE_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	note_sink(text);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

double deadline(void)
{
	return now() + WAIT_TIMEOUT_SECONDS;
}

bool expired(double deadline)
{
	return now() > deadline;
}

static bool readable_within(int fd, int seconds)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };

	return poll(&input, 1, seconds * 1000) == 1;
}

bool await_readable(int fd)
{
	return readable_within(fd, WAIT_TIMEOUT_SECONDS);
}

bool is_readable(int fd)
{
	return readable_within(fd, 0);
}
