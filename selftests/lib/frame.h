/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Builds RoCEv2 frames from guest 1 to guest 2 by hand, so that a test can damage them. */
#ifndef FRAME_H
#define FRAME_H

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "peer.h"

#define FRAME_PAYLOAD 64
#define ICRC_LENGTH 4

/* An RDMA WRITE Only over IPv4 (IBTA 9.2, 9.3.3 and A17.3), in network byte order. */
struct frame {
	struct ether_header ethernet;
	struct iphdr ip;
	struct udphdr udp;
	struct {
		uint8_t opcode;
		/* The SE and MigReq bits, the pad count and the transport header version. */
		uint8_t flags;
		uint16_t pkey;
		uint32_t qpn, psn;
	} bth;
	struct {
		uint64_t address;
		uint32_t rkey, length;
	} __attribute__((packed)) reth;
	uint8_t payload[FRAME_PAYLOAD];
	uint8_t icrc[ICRC_LENGTH];
} __attribute__((packed));

/* Returns the first frame of a new connection, which writes the pattern for seed 1 to @sink. */
struct frame frame_make_write(struct peer *peer, const struct endpoint *local,
			      const struct address *remote, const struct buffer *sink);

/* Sets the lengths in the IP and UDP headers for a frame of @length bytes. */
void frame_resize(struct frame *frame, size_t length);

/* Stores the IP checksum and the ICRC of a frame of @length bytes. */
void frame_update_checksums(struct frame *frame, size_t length);

/* Sends the first @length bytes through the guest's Ethernet device. */
void frame_send(const struct frame *frame, size_t length);

#endif
