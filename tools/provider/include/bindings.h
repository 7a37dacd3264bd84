/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The headers from which bindgen generates the bindings of the provider. */
#include <infiniband/driver.h>
#include <infiniband/ferruledv.h>
