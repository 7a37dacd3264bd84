/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Lets a test program in guest 1 start peers in guest 2. */
#ifndef GUESTS_H
#define GUESTS_H

#include <stdbool.h>

/*
 * Connects the instances of a test program in guests 1 and 2. Returns true in the guest
 * that runs the tests, and false in the others. Guest 2 returns only after it has provided
 * all the peers that guest 1 wanted.
 */
bool guests_connect(void);

/* Returns a socket that is connected to a new peer in guest 2. */
int guests_new_peer(void);

#endif
