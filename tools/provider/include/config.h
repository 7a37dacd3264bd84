/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The part of rdma-core's generated config.h that its private headers read.
 */
#define HAVE_BUILTIN_TYPES_COMPATIBLE_P 1
#define HAVE_ISBLANK 1
#define HAVE_STATEMENT_EXPR 1
#define HAVE_TYPEOF 1
