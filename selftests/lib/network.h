/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The networks over which two guests can do RDMA. */
#ifndef NETWORK_H
#define NETWORK_H

#include <infiniband/verbs.h>
#include <netinet/in.h>

struct peer;

/* The lab makes the first two. VLAN is IPv4 with the tag 100, and MACVLAN IPv4 on a macvlan. */
enum network { IPV4, IPV6, VLAN, MACVLAN };

struct address_text {
	char text[INET6_ADDRSTRLEN];
};

struct address_text network_address(enum network network, int guest);
union ibv_gid network_gid(enum network network, int guest);

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* The IP address that a RoCEv2 GID stands for, with a port. */
union socket_address socket_address(union ibv_gid gid, uint16_t port);

/* The multicast group @number on @network, and the queue pair that stands for any group. */
union ibv_gid group_gid(enum network network, uint16_t number);
#define MULTICAST_QPN 0xffffff

/* The index of a RoCEv2 GID, or -1. */
int gid_index(struct ibv_context *context, union ibv_gid gid);

/* Makes and removes @network in this guest and in @peer's, unless it is the lab's. */
void network_up(enum network network, struct peer *peer);
void network_down(enum network network, struct peer *peer);

#endif
