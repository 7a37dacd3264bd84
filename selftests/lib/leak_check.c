// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "cm.h"
#include "leak_check.h"

/* A leaked socket that waits for a FIN must not time out before the test's deadline. */
#define WAIT_FOR_FINS "echo 600 >/proc/sys/net/ipv4/tcp_fin_timeout"

#define RPC_PORT_FILTER "'( sport = " STR(PEER_PORT) " or dport = " STR(PEER_PORT) " )'"

/* ss lists open and closing sockets. sockstat also counts closed ones that have not been freed. */
#define STRAY_SOCKETS								\
	"ss -Htan exclude time-wait not " RPC_PORT_FILTER "; "			\
	"n=$(ss -Hta exclude time-wait " RPC_PORT_FILTER " | wc -l); "		\
	"awk -v n=$n '/^TCP:/ && $9 > n' /proc/net/sockstat"

/* This omits the device's index, which changes when its driver is reloaded. */
#define RESOURCES "rdma resource show | cut -d: -f3"

/* A peer of an earlier test may still be exiting in guest 2. */
static bool has_no_context(const char *resources)
{
	return strstr(resources, "ctx 0");
}

struct leak_check leak_check_begin(void)
{
	struct leak_check leak_check = { .observer = peer_start(TWO_GUESTS) };

	shell(WAIT_FOR_FINS);
	peer_shell(&leak_check.observer, WAIT_FOR_FINS);
	cm_open_devices();
	leak_check.guest1 = usage_snapshot();
	AWAIT(has_no_context(leak_check.guest2 = peer_shell(&leak_check.observer, RESOURCES)));
	return leak_check;
}

bool no_stray_socket(struct leak_check *leak_check)
{
	double until = deadline();
	char *guest1, *guest2;

	do {
		guest1 = shell(STRAY_SOCKETS);
		guest2 = peer_shell(&leak_check->observer, STRAY_SOCKETS);
		if (!*guest1 && !*guest2)
			return true;
	} while (!expired(until));

	note("guest 1 has: %s", guest1);
	note("guest 2 has: %s", guest2);
	return false;
}

bool leak_check_end(struct leak_check *leak_check)
{
	bool closed = no_stray_socket(leak_check);

	AWAIT(!strcmp(peer_shell(&leak_check->observer, RESOURCES), leak_check->guest2));
	peer_stop(&leak_check->observer);
	return usage_equals(&leak_check->guest1) && closed;
}
