/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The kernel's test harness, with the fixtures that the test programs share. */
#ifndef HARNESS_H
#define HARNESS_H

#include "kselftest_harness.h"

#include "check.h"
#include "event.h"
#include "peer.h"

/* The assertions copy constants into variables, which makes 0 and every enumerator "signed". */
#pragma GCC diagnostic ignored "-Wsign-compare"

/* Guests may be emulated, and run a kernel with sanitizers. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 600

/* The harness prints numbers, and these read better as names. */
#define ASSERT_STATUS(expected, seen) \
	ASSERT_STREQ(ibv_wc_status_str(expected), ibv_wc_status_str(seen))

/* Expects a verb that returns an object to fail with @error. */
#define EXPECT_REFUSED(error, call)						\
	do {									\
		errno = 0;							\
		const void *object = (call);					\
		int seen = errno;						\
										\
		EXPECT_EQ(NULL, object);					\
		EXPECT_EQ(error, seen);						\
	} while (0)

/* In a fixture's set-up: skips the test unless the lab's FERRULE_@name is @value. */
#define REQUIRE(name, value)							\
	do {									\
		if (!lab_says(name, value))					\
			SKIP(return, "needs FERRULE_%s=%s", name, value);	\
	} while (0)

/* The same for the extended profile, which a queue pair has only if every layer asks for it. */
#define REQUIRE_EXTENDED()							\
	do {									\
		if (!has_extended_queues())					\
			SKIP(return, "needs the extended profile");		\
	} while (0)

/* Runs each test of a fixture with its peer in this guest, and in another. */
#define IN_BOTH_PLACES(name)							\
	FIXTURE_VARIANT(name) { enum place place; };				\
	FIXTURE_VARIANT_ADD(name, one_guest) { ONE_GUEST };			\
	FIXTURE_VARIANT_ADD(name, two_guests) { TWO_GUESTS }

#define START_PEER()								\
	do {									\
		if (variant->place == TWO_GUESTS && lab_says("GUESTS", "1"))	\
			SKIP(return, "needs a second guest");			\
		self->peer = peer_start(variant->place);			\
	} while (0)

#define REQUIRE_TWO_GUESTS()							\
	do {									\
		if (lab_says("GUESTS", "1"))					\
			SKIP(return, "needs a second guest");			\
	} while (0)

/* In a fixture without variants: starts self->peer in guest 2, and opens self->local. */
#define OPEN_IN_TWO_GUESTS()							\
	do {									\
		REQUIRE_TWO_GUESTS();						\
		self->peer = peer_start(TWO_GUESTS);				\
		endpoint_open(&self->local);					\
	} while (0)

/* A fixture of no more than that, for tests that choose their own settings. */
#define TWO_GUEST_FIXTURE(name, requirements)					\
	FIXTURE(name) {								\
		struct endpoint local;						\
		struct peer peer;						\
	};									\
	FIXTURE_SETUP(name)							\
	{									\
		requirements;							\
		OPEN_IN_TWO_GUESTS();						\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		endpoint_close(&self->local);					\
		peer_stop(&self->peer);						\
	}

/* A fixture in which self->local and self->peer have connected RC queue pairs. */
#define CONNECTED_FIXTURE(name, requirements...)				\
	FIXTURE(name) {								\
		struct endpoint local;						\
		struct peer peer;						\
	};									\
	IN_BOTH_PLACES(name);							\
	FIXTURE_SETUP(name)							\
	{									\
		requirements;							\
		START_PEER();							\
		endpoint_open(&self->local);					\
		peer_pair(&self->peer, &self->local, IBV_QPT_RC);		\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		endpoint_close(&self->local);					\
		peer_stop(&self->peer);						\
	}

/* A fixture in which self->local's queue pair is connected to itself. */
#define LOOPBACK_FIXTURE(name, requirements)					\
	FIXTURE(name) {								\
		struct endpoint local;						\
	};									\
	FIXTURE_SETUP(name)							\
	{									\
		requirements;							\
		endpoint_open(&self->local);					\
		endpoint_loop_back(&self->local);				\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		endpoint_close(&self->local);					\
	}

/* Several packets. */
#define PAIR_LENGTH (3 * PAGE + 8)

/*
 * A fixture for tests of the extensions that need verbs at both ends: two
 * contexts in this process, with connected RC queue pairs. The local one has
 * self->source, with the pattern for seed 1, and the remote one self->sink.
 */
#define PAIR_FIXTURE(name)							\
	FIXTURE(name) {								\
		struct endpoint local, remote;					\
		struct buffer source, sink;					\
	};									\
	FIXTURE_SETUP(name)							\
	{									\
		REQUIRE_EXTENDED();						\
		endpoint_open(&self->local);					\
		endpoint_open(&self->remote);					\
		PAIR_ANEW(IBV_QPT_RC);						\
		self->source = buffer_new(self->local.pd, PAIR_LENGTH, 8, ACCESS_ALL); \
		self->sink = buffer_new(self->remote.pd, PAIR_LENGTH, 64, ACCESS_ALL); \
		buffer_fill(&self->source, 0, PAIR_LENGTH, 1);			\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		endpoint_close(&self->local);					\
		endpoint_close(&self->remote);					\
	}

#define PAIR_ANEW(type) endpoint_pair(&self->local, &self->remote, type)

/* In that fixture: the status of a write of all of self->source to @target. */
#define WRITE_TO(target) \
	transfer(&self->local, IBV_WR_RDMA_WRITE, &self->source, target, PAIR_LENGTH)

/* Guest 1 runs the tests, and guest 2 provides its peers. */
int main(int argc, char **argv)
{
	/* Loads the providers once, instead of in every test and peer. */
	CHECK(ibv_get_device_list(NULL));

	if (guests_meet())
		return test_harness_run(argc, argv);

	ksft_print_header();
	ksft_set_plan(0);
	return KSFT_PASS;
}

#endif
