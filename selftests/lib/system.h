/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the lab, procfs and sysfs say about this guest and its device. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* The lab's variable FERRULE_@name, which must be set. */
const char *lab(const char *name);
bool lab_says(const char *name, const char *value);
bool is_iwarp(void);

/*
 * The length, up to @most, of a write that is checked whole before any of it is
 * placed. On iWARP that is one segment, since none tells the message's length.
 */
static inline size_t checked_at_once(size_t most)
{
	return is_iwarp() && most > 1000 ? 1000 : most;
}

/* The IPv4 address of a guest, numbered from 1. */
struct sockaddr_in guest_address(int guest, uint16_t port);
int this_guest(void);

uint64_t read_number(const char *format, ...) __attribute__((format(printf, 1, 2)));
void write_number(const char *path, uint64_t value);

/* Runs a shell command, which must succeed, and returns its output. */
char *shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Removes Ferrule's driver, and loads it with @parameters. */
void reload_driver(const char *parameters);

/* The sysfs folder of the guest's adapter. Upstream's driver does not link its device to it. */
const char *pci_function(void);

bool masters_the_bus(void);
bool port_is_active(void);

/* One of the counters that `rdma statistic` shows. */
uint64_t port_counter(const char *name);

struct traffic {
	uint64_t tx_packets, tx_bytes, rx_packets, rx_bytes;
};

struct traffic port_traffic(void);

/* Pages pinned for DMA: in the whole guest, and charged to this process. */
uint64_t pinned_pages(void);
uint64_t own_pinned_pages(void);

/* Everything that a program could leave behind in the kernel. */
struct usage {
	uint64_t pinned_pages;
	char *resources;
};

struct usage usage_now(void);
bool usage_is(const struct usage *expected);

#endif
