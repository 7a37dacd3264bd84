// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "check.h"
#include "identity.h"
#include "system.h"

static bool is_software(void)
{
	return lab_says("DRIVER", "rxe") || lab_says("DRIVER", "siw");
}

struct identity context_identity(struct ibv_context *context)
{
	char link[PATH_MAX], module[PATH_MAX] = "";
	struct identity identity;
	const char *library;
	Dl_info code;

	/* A software device has no adapter, but its library serves no other driver. */
	if (!is_software()) {
		snprintf(link, sizeof(link), "%s/driver/module", pci_function());
		CHECK(readlink(link, module, sizeof(module) - 1) > 0);
	}

	/* libibverbs maps every provider, so the process's maps would prove nothing. */
	CHECK(dladdr(context->ops.post_send, &code));
	library = basename(code.dli_fname);

	snprintf(identity.text, sizeof(identity.text), "%.24s/%.*s", basename(module),
		 (int)strcspn(library, "-."), library);
	return identity;
}

struct identity requested_identity(void)
{
	struct identity identity;

	if (is_software())
		snprintf(identity.text, sizeof(identity.text), "/lib%s", lab("DRIVER"));
	else
		snprintf(identity.text, sizeof(identity.text), "%s/%s", lab("DRIVER"),
			 lab_says("PROVIDER", "stock") ? "liberdma" : "libferrule");
	return identity;
}

bool has_extended_queues(void)
{
	return lab_says("PROFILE", "extended") && lab_says("DRIVER", "ferrule") &&
	       lab_says("PROVIDER", "ferrule");
}
