/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The networks over which two guests can do RDMA. */
#ifndef NETWORK_H
#define NETWORK_H

#include <infiniband/verbs.h>
#include <netinet/in.h>

/*
 * The lab sets up IPV4 and IPV6. VLAN is IPv4 with the tag 100, and MACVLAN is IPv4 on a
 * macvlan.
 */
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

/* Returns the socket address for the IP address in a RoCEv2 GID and @port. */
union socket_address socket_address(union ibv_gid gid, uint16_t port);

/* Returns the GID of the multicast group @number on @network. */
union ibv_gid group_gid(enum network network, uint16_t number);
#define MULTICAST_QPN 0xffffff

/* Returns the index of a RoCEv2 GID, or -1. */
int gid_index(struct ibv_context *context, union ibv_gid gid);

/* These add and delete the interface of @network in this guest. IPV4 and IPV6 need none. */
void network_add(enum network network);
void network_delete(enum network network);

#endif
