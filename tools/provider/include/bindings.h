/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the provider has bindings to. */
#include <infiniband/driver.h>
#include <infiniband/ferruledv.h>
