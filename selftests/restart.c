// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The guest restarts under load. The lab runs this program again after each boot. */
#include <fcntl.h>
#include <sys/reboot.h>
#include <sys/syscall.h>

#include "harness.h"
#include "load.h"

static void load_next_kernel(void)
{
	int kernel = open("/boot/vmlinuz", O_RDONLY), initramfs = open("/boot/initramfs", O_RDONLY);
	char *arguments = shell("tr -d '\\n' </proc/cmdline");

	CHECK(!syscall(SYS_kexec_file_load, kernel, initramfs, strlen(arguments) + 1, arguments, 0));
}

TEST(device_works_after_a_reboot_and_after_a_kexec_under_load)
{
	struct load load;

	REQUIRE("REBOOTS", "2");
	REQUIRE("KERNEL", "stock");
	ASSERT_TRUE(device_works());
	if (lab_env_is("BOOT", "2"))
		load_next_kernel();

	load_start(&load, false);
	if (!lab_env_is("BOOT", "3")) {
		reboot(lab_env_is("BOOT", "1") ? RB_AUTOBOOT : RB_KEXEC);
		ASSERT_TRUE(false)
			TH_LOG("still running: %s", strerror(errno));
	}
	load_stop(&load);
}
