// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <net/if.h>
#include <netinet/ether.h>
#include <netpacket/packet.h>
#include <stddef.h>

#include "check.h"
#include "frame.h"

#define ROCE_PORT 4791
#define RC_WRITE_ONLY 0x0a
#define SHOW_MAC "cat /sys/class/net/$FERRULE_NETDEV/address"

static void parse_mac(uint8_t *to, const char *text)
{
	struct ether_addr *mac = ether_aton(text);

	CHECK(mac);
	memcpy(to, mac, ETH_ALEN);
}

struct frame frame_make_write(struct peer *peer, const struct endpoint *local,
			      const struct address *remote, const struct buffer *sink)
{
	struct frame frame = {
		.ethernet.ether_type = htobe16(ETHERTYPE_IP),
		.ip = {
			.version = 4,
			.ihl = 5,
			.frag_off = htobe16(IP_DF),
			.ttl = 64,
			.protocol = IPPROTO_UDP,
			.saddr = guest_address(1, 0).sin_addr.s_addr,
			.daddr = guest_address(2, 0).sin_addr.s_addr,
		},
		.udp = { .source = htobe16(0xc000), .dest = htobe16(ROCE_PORT) },
		.bth = {
			.opcode = RC_WRITE_ONLY,
			.pkey = 0xffff,
			.qpn = htobe32(remote->qpn),
			.psn = htobe32(local->address.psn),
		},
		.reth = {
			.address = htobe64((uintptr_t)sink->data),
			.rkey = htobe32(sink->rkey),
			.length = htobe32(FRAME_PAYLOAD),
		},
	};

	parse_mac(frame.ethernet.ether_shost, shell(SHOW_MAC));
	parse_mac(frame.ethernet.ether_dhost, peer_shell(peer, SHOW_MAC));
	pattern_store(frame.payload, FRAME_PAYLOAD, 1, 0);
	frame_resize(&frame, sizeof(frame));
	frame_update_checksums(&frame, sizeof(frame));
	return frame;
}

void frame_resize(struct frame *frame, size_t length)
{
	frame->ip.tot_len = htobe16(length - offsetof(struct frame, ip));
	frame->udp.len = htobe16(length - offsetof(struct frame, udp));
}

static uint16_t ip_checksum(struct iphdr header)
{
	uint16_t words[sizeof(header) / 2];
	uint32_t sum = 0;

	header.check = 0;
	memcpy(words, &header, sizeof(header));
	for (size_t i = 0; i < sizeof(header) / 2; i++)
		sum += words[i];
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

/* Computes the ICRC: Ethernet's CRC, with ones in place of the LRH and of the variant fields. */
static uint32_t invariant_crc(struct frame frame, size_t length)
{
	const size_t local_header = 8, start = offsetof(struct frame, ip) - local_header;
	uint8_t *bytes = (uint8_t *)&frame;
	uint32_t crc = ~0U;

	memset(bytes + start, 0xff, local_header);
	frame.ip.tos = frame.ip.ttl = 0xff;
	frame.ip.check = frame.udp.check = 0xffff;
	frame.bth.qpn |= htobe32(0xff000000);
	for (size_t i = start; i < length; i++) {
		crc ^= bytes[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return ~crc;
}

void frame_update_checksums(struct frame *frame, size_t length)
{
	uint32_t crc = htole32(invariant_crc(*frame, length - ICRC_LENGTH));

	frame->ip.check = ip_checksum(frame->ip);
	memcpy((uint8_t *)frame + length - ICRC_LENGTH, &crc, ICRC_LENGTH);
}

void frame_send(const struct frame *frame, size_t length)
{
	static struct sockaddr_ll device = { .sll_family = AF_PACKET };
	static int fd = -1;

	if (fd < 0) {
		CHECK((fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)) >= 0);
		CHECK(device.sll_ifindex = if_nametoindex(lab_env("NETDEV")));
		CHECK(!bind(fd, (struct sockaddr *)&device, sizeof(device)));
	}
	CHECK(send(fd, frame, length, 0) == (ssize_t)length);
}
