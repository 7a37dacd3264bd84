// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "network.h"
#include "system.h"

/* These prefixes are reserved for documentation (RFC 5737). */
#define VLAN_PREFIX "203.0.113."

#define ADD_VLAN								\
	"modprobe 8021q && "							\
	"ip link add link $FERRULE_NETDEV name tagged up type vlan id 100 && "	\
	"ip address add " VLAN_PREFIX "$FERRULE_GUEST/24 dev tagged"
#define DELETE_VLAN "ip link delete tagged"

#define MACVLAN_PREFIX "198.51.100."
#define ADD_MACVLAN								\
	"modprobe macvlan && "							\
	"ip link add link $FERRULE_NETDEV name pod up type macvlan mode bridge && " \
	"ip address add " MACVLAN_PREFIX "$FERRULE_GUEST/24 dev pod"
#define DELETE_MACVLAN "ip link delete pod"

struct address_text network_address(enum network network, int guest)
{
	static const char *const prefixes[] = {
		[IPV4] = "192.0.2.",
		[IPV6] = "2001:db8::",
		[VLAN] = VLAN_PREFIX,
		[MACVLAN] = MACVLAN_PREFIX,
	};
	/* ferrule-check sets this variable, because a machine with a card has its own address. */
	const char *own = getenv("FERRULE_ADDRESS");
	struct address_text address;

	if (own && network == IPV4)
		snprintf(address.text, sizeof(address.text), "%s", own);
	else
		snprintf(address.text, sizeof(address.text), "%s%d", prefixes[network], guest);
	return address;
}

union ibv_gid network_gid(enum network network, int guest)
{
	struct address_text address = network_address(network, guest);
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	if (network == IPV6)
		CHECK(inet_pton(AF_INET6, address.text, gid.raw) == 1);
	else
		CHECK(inet_pton(AF_INET, address.text, &gid.raw[12]) == 1);
	return gid;
}

union socket_address socket_address(union ibv_gid gid, uint16_t port)
{
	struct in6_addr ip;

	memcpy(&ip, gid.raw, sizeof(ip));
	if (IN6_IS_ADDR_V4MAPPED(&ip))
		return (union socket_address){ .ipv4 = { AF_INET, htons(port), { ip.s6_addr32[3] } } };
	return (union socket_address){ .ipv6 = { AF_INET6, htons(port), .sin6_addr = ip } };
}

/* 239.0.0.0/8 and ff05::/16 are site-local multicast ranges (RFC 2365, RFC 4291). */
union ibv_gid group_gid(enum network network, uint16_t number)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff, 239, 1 } };

	if (network == IPV6)
		gid = (union ibv_gid){ .raw = { 0xff, 0x05, [13] = 1 } };
	gid.raw[14] = number >> 8;
	gid.raw[15] = number;
	return gid;
}

int gid_index(struct ibv_context *context, union ibv_gid gid)
{
	struct ibv_gid_entry table[32];
	ssize_t count = ibv_query_gid_table(context, table, sizeof(table) / sizeof(*table), 0);

	CHECK(count >= 0);
	for (ssize_t i = 0; i < count; i++)
		if (table[i].gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    !memcmp(&table[i].gid, &gid, sizeof(gid)))
			return table[i].gid_index;
	return -1;
}

void network_add(enum network network)
{
	if (network == VLAN || network == MACVLAN)
		shell(network == VLAN ? ADD_VLAN : ADD_MACVLAN);
}

void network_delete(enum network network)
{
	if (network == VLAN || network == MACVLAN)
		shell(network == VLAN ? DELETE_VLAN : DELETE_MACVLAN);
}
