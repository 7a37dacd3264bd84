/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Checks that iWARP connections between two guests leak no socket or RDMA resource in either. */
#ifndef LEAK_CHECK_H
#define LEAK_CHECK_H

#include "peer.h"

struct leak_check {
	/* A peer that only inspects guest 2. */
	struct peer observer;
	struct usage guest1;
	char *guest2;
};

/* Records the resources of both guests. Call this before opening the device. */
struct leak_check leak_check_begin(void);

/*
 * Waits until neither guest has a TCP socket, other than those in TIME_WAIT and those that
 * connect tests to peers. Returns false at the deadline.
 */
bool no_stray_socket(struct leak_check *leak_check);

/* Returns true if no socket has leaked and both guests have their initial RDMA resources. */
bool leak_check_end(struct leak_check *leak_check);

/* The set-up and the teardown of a fixture that has self->local, and self->peer in guest 2. */
#define BEGIN_LEAK_CHECK()							\
	do {									\
		REQUIRE("MODE", "iwarp");					\
		REQUIRE_TWO_GUESTS();						\
		self->leak_check = leak_check_begin();				\
		OPEN_IN_TWO_GUESTS();						\
	} while (0)

#define END_LEAK_CHECK()							\
	do {									\
		endpoint_close(&self->local);					\
		peer_stop(&self->peer);						\
		EXPECT_TRUE(leak_check_end(&self->leak_check));			\
	} while (0)

/* An iWARP fixture with a leak check, whose set-up ends with @steps. */
#define LEAK_CHECKED_FIXTURE(name, requirements, steps)				\
	FIXTURE(name) {								\
		struct leak_check leak_check;					\
		struct endpoint local;						\
		struct peer peer;						\
	};									\
	FIXTURE_SETUP(name)							\
	{									\
		requirements;							\
		BEGIN_LEAK_CHECK();						\
		steps;								\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		END_LEAK_CHECK();						\
	}

#endif
