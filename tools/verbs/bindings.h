/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the crate has bindings to. */
#include <infiniband/ferruledv.h>
#include <rdma/rdma_cma.h>
