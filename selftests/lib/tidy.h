/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Whether iWARP connections between two guests have left anything behind in either. */
#ifndef TIDY_H
#define TIDY_H

#include "peer.h"

struct tidy {
	/* A peer in guest 2 that only looks. */
	struct peer observer;
	struct usage here;
	char *there;
};

/* Call this before opening the device. */
struct tidy tidy_begin(void);

/* Waits until neither guest has a TCP socket, but those in TIME_WAIT and those of the peers' calls. */
bool no_stray_socket(struct tidy *tidy);

/* The same, and until both have the RDMA resources that they had at first. */
bool tidy_end(struct tidy *tidy);

/* In a fixture's set-up and teardown, around self->local and self->peer in guest 2. */
#define BEGIN_TIDY()								\
	do {									\
		REQUIRE("MODE", "iwarp");					\
		REQUIRE_TWO_GUESTS();						\
		self->tidy = tidy_begin();					\
		OPEN_IN_TWO_GUESTS();						\
	} while (0)

#define END_TIDY()								\
	do {									\
		endpoint_close(&self->local);					\
		peer_stop(&self->peer);						\
		EXPECT_TRUE(tidy_end(&self->tidy));				\
	} while (0)

/* A fixture of that, whose set-up ends with @steps. */
#define TIDY_FIXTURE(name, requirements, steps)					\
	FIXTURE(name) {								\
		struct tidy tidy;						\
		struct endpoint local;						\
		struct peer peer;						\
	};									\
	FIXTURE_SETUP(name)							\
	{									\
		requirements;							\
		BEGIN_TIDY();							\
		steps;								\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		END_TIDY();							\
	}

#endif
