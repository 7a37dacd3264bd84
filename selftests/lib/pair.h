/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Connects the QPs of endpoints in this process, in the way that the mode requires. */
#ifndef PAIR_H
#define PAIR_H

#include "endpoint.h"

/* Gives two endpoints of this process new QPs that are connected to each other. */
void endpoint_pair(struct endpoint *one, struct endpoint *other, enum ibv_qp_type type);

/*
 * Creates an RC QP that is connected to itself. iWARP cannot do that, so there it is
 * connected to @endpoint->loopback_peer, which has the same PD and CQ and gets the
 * endpoint's receives.
 */
void endpoint_loop_back(struct endpoint *endpoint);

#endif
