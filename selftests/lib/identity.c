// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "check.h"
#include "identity.h"
#include "system.h"

static bool is_software(void)
{
	return lab_env_is("DRIVER", "rxe") || lab_env_is("DRIVER", "siw");
}

struct identity context_identity(struct ibv_context *context)
{
	char link[PATH_MAX], module[PATH_MAX] = "";
	struct identity identity;
	const char *library;
	Dl_info code;

	/* A software device has no PCI function, and its provider alone identifies it. */
	if (!is_software() && has_kernel_driver()) {
		snprintf(link, sizeof(link), "%s/driver/module", pci_function());
		CHECK(readlink(link, module, sizeof(module) - 1) > 0);
	}

	/* libibverbs loads every provider, so the process's mappings do not show which is used. */
	CHECK(dladdr(context->ops.post_send, &code));
	library = basename(code.dli_fname);

	snprintf(identity.text, sizeof(identity.text), "%.24s/%.*s", basename(module),
		 (int)strcspn(library, "-."), library);
	return identity;
}

struct identity requested_identity(void)
{
	struct identity identity;

	if (is_software() || !has_kernel_driver())
		snprintf(identity.text, sizeof(identity.text), "/lib%s", lab_env("DRIVER"));
	else
		snprintf(identity.text, sizeof(identity.text), "%s/%s", lab_env("DRIVER"),
			 lab_env_is("PROVIDER", "stock") ? "liberdma" : "libferrule");
	return identity;
}

bool has_extended_queues(void)
{
	return lab_env_is("PROFILE", "extended") && lab_env_is("DRIVER", "ferrule") &&
	       lab_env_is("PROVIDER", "ferrule");
}
