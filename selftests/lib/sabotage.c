// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "check.h"
#include "sabotage.h"
#include "system.h"

#define REGISTER 0xfc
#define PENDING (1U << 31)

static int config_space(void)
{
	static int fd = -1;
	char path[PATH_MAX];

	if (fd < 0) {
		snprintf(path, sizeof(path), "%s/config", pci_function());
		CHECK((fd = open(path, O_RDWR | O_CLOEXEC)) >= 0);
	}
	return fd;
}

void sabotage(enum sabotage_mode mode, uint32_t argument)
{
	uint32_t word = argument << 8 | mode;

	CHECK(pwrite(config_space(), &word, sizeof(word), REGISTER) == sizeof(word));
}

static uint32_t status(void)
{
	uint32_t word;

	CHECK(pread(config_space(), &word, sizeof(word), REGISTER) == sizeof(word));
	return word;
}

bool refusal_is_pending(void)
{
	return status() & PENDING;
}

uint32_t adapter_objects(void)
{
	return status() & ~PENDING;
}
