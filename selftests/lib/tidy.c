// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "call.h"
#include "cm.h"
#include "tidy.h"

/* A socket that waits in vain for a FIN must not go by itself before the deadline. */
#define WAIT_FOR_FINS "echo 600 >/proc/sys/net/ipv4/tcp_fin_timeout"

#define OWN_PORT "'( sport = " NUMBER(PEER_PORT) " or dport = " NUMBER(PEER_PORT) " )'"

/* ss lists those that are open or closing, and sockstat also counts the closed and unreleased. */
#define STRAY_SOCKETS								\
	"ss -Htan exclude time-wait not " OWN_PORT "; "				\
	"n=$(ss -Hta exclude time-wait " OWN_PORT " | wc -l); "			\
	"awk -v n=$n '/^TCP:/ && $9 > n' /proc/net/sockstat"

/* Without the device's index, which changes when its driver is reloaded. */
#define RESOURCES "rdma resource show | cut -d: -f3"

/* A peer of an earlier test may still be on its way out of guest 2. */
static bool has_no_context(const char *resources)
{
	return strstr(resources, "ctx 0");
}

struct tidy tidy_begin(void)
{
	struct tidy tidy = { .observer = peer_start(TWO_GUESTS) };

	shell(WAIT_FOR_FINS);
	peer_shell(&tidy.observer, WAIT_FOR_FINS);
	cm_warm_up();
	tidy.here = usage_now();
	AWAIT(has_no_context(tidy.there = peer_shell(&tidy.observer, RESOURCES)));
	return tidy;
}

bool no_stray_socket(struct tidy *tidy)
{
	double until = deadline();
	char *here, *there;

	do {
		here = shell(STRAY_SOCKETS);
		there = peer_shell(&tidy->observer, STRAY_SOCKETS);
		if (!*here && !*there)
			return true;
	} while (!expired(until));

	note("guest 1 has: %s", here);
	note("guest 2 has: %s", there);
	return false;
}

bool tidy_end(struct tidy *tidy)
{
	bool closed = no_stray_socket(tidy);

	AWAIT(!strcmp(peer_shell(&tidy->observer, RESOURCES), tidy->there));
	peer_stop(&tidy->observer);
	return usage_is(&tidy->here) && closed;
}
