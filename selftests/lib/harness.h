/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The kselftest harness, and the fixtures that the test programs share. */
#ifndef HARNESS_H
#define HARNESS_H

#include "kselftest_harness.h"

#include "check.h"
#include "event.h"
#include "guests.h"
#include "pair.h"
#include "peer.h"

/* The assertions copy constants into variables, which makes 0 and every enumerator "signed". */
#pragma GCC diagnostic ignored "-Wsign-compare"

/* Guests may be emulated, and run a kernel with sanitizers. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 600

/* Compares completion statuses by name, because the harness would print only their numbers. */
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

/* Skips the test unless the lab's variable FERRULE_@name is @value. */
#define REQUIRE(name, value)							\
	do {									\
		if (!lab_env_is(name, value))					\
			SKIP(return, "needs FERRULE_%s=%s", name, value);	\
	} while (0)

/* Skips the test unless the adapter, the driver and the provider all have the extensions. */
#define REQUIRE_EXTENDED()							\
	do {									\
		if (!has_extended_queues())					\
			SKIP(return, "needs the extended profile");		\
	} while (0)

/* Runs each test of a fixture twice: with its peer in this guest, and in guest 2. */
#define PEER_LOCATION_VARIANTS(name)						\
	FIXTURE_VARIANT(name) { enum peer_location location; };			\
	FIXTURE_VARIANT_ADD(name, one_guest) { ONE_GUEST };			\
	FIXTURE_VARIANT_ADD(name, two_guests) { TWO_GUESTS }

#define START_PEER()								\
	do {									\
		if (variant->location == TWO_GUESTS && lab_env_is("GUESTS", "1")) \
			SKIP(return, "needs a second guest");			\
		self->peer = peer_start(variant->location);			\
	} while (0)

#define REQUIRE_TWO_GUESTS()							\
	do {									\
		if (lab_env_is("GUESTS", "1"))					\
			SKIP(return, "needs a second guest");			\
	} while (0)

/* Starts self->peer in guest 2 and opens self->local, in the set-up of a fixture. */
#define OPEN_IN_TWO_GUESTS()							\
	do {									\
		REQUIRE_TWO_GUESTS();						\
		self->peer = peer_start(TWO_GUESTS);				\
		endpoint_open(&self->local);					\
	} while (0)

/* A fixture with a peer in guest 2 and no QPs, for tests that choose their own settings. */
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

/* A fixture in which self->local and self->peer have connected RC QPs. */
#define CONNECTED_FIXTURE(name, requirements...)				\
	FIXTURE(name) {								\
		struct endpoint local;						\
		struct peer peer;						\
	};									\
	PEER_LOCATION_VARIANTS(name);						\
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

/* A fixture in which the QP of self->local is connected to itself. */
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

/* The length of PAIR_FIXTURE's buffers, which is several packets. */
#define PAIR_LENGTH (3 * PAGE + 8)

/*
 * A fixture for tests of the extensions that call verbs at both ends. It has two contexts
 * in this process, with connected RC QPs. self->source belongs to the local context and
 * holds the pattern for seed 1. self->sink belongs to the remote one.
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
		RECONNECT(IBV_QPT_RC);						\
		self->source = buffer_new(self->local.pd, PAIR_LENGTH, 8, ACCESS_ALL); \
		self->sink = buffer_new(self->remote.pd, PAIR_LENGTH, 64, ACCESS_ALL); \
		buffer_fill(&self->source, 0, PAIR_LENGTH, 1);			\
	}									\
	FIXTURE_TEARDOWN(name)							\
	{									\
		endpoint_close(&self->local);					\
		endpoint_close(&self->remote);					\
	}

#define RECONNECT(type) endpoint_pair(&self->local, &self->remote, type)

/* In a PAIR_FIXTURE, writes all of self->source to @target and returns the status. */
#define WRITE_TO(target) \
	transfer(&self->local, IBV_WR_RDMA_WRITE, &self->source, target, PAIR_LENGTH)

/* Guest 1 runs the tests, and guest 2 provides its peers. */
int main(int argc, char **argv)
{
	/* This loads the providers once, instead of in every test and peer. */
	CHECK(ibv_get_device_list(NULL));

	if (guests_connect())
		return test_harness_run(argc, argv);

	ksft_print_header();
	ksft_set_plan(0);
	return KSFT_PASS;
}

#endif
