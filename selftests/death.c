// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The adapter's socket closes while a process and the kernel use the device. The guest has
 * no adapter afterwards.
 */
#include "harness.h"
#include "load.h"
#include "sabotage.h"

TEST(consumers_are_told_and_the_driver_unloads)
{
	uint64_t pinned = pinned_pages();
	struct load load;

	REQUIRE("SABOTAGE", "1");
	load_start(&load, false);
	sabotage(HANG_UP, 0);

	await_event_of_type(load.local.context, IBV_EVENT_DEVICE_FATAL);
	AWAIT(!port_is_active() && kernel_traffic().fatal_events);
	EXPECT_EQ(0, await_kernel_drain().pending);
	shell("rmmod ferrule");
	load_stop(&load);
	EXPECT_EQ(pinned, pinned_pages());
}
