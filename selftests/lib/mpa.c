// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "check.h"
#include "mpa.h"

#define KEY_LENGTH 16
#define ERDMA_EXTRA 8

/* The control bytes of DDP (RFC 5041 section 4.1) and RDMAP (RFC 5040 section 4.1), version 1. */
#define DDP_LAST_UNTAGGED 0x41
#define DDP_LAST_TAGGED 0xc1
#define RDMAP_VERSION 0x40
#define UNTAGGED_HEADER 18
#define TAGGED_HEADER 14

static void put(struct bytes *bytes, const void *data, size_t length)
{
	CHECK(bytes->length + length <= sizeof(bytes->data));
	memcpy(bytes->data + bytes->length, data, length);
	bytes->length += length;
}

static void put_number(struct bytes *bytes, uint64_t number, size_t length)
{
	number = htobe64(number);
	put(bytes, (uint8_t *)(&number + 1) - length, length);
}

static uint16_t number_at(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

struct bytes mpa_encode(struct mpa frame)
{
	size_t depths = frame.flags & MPA_ENHANCED ? 4 : 0;
	struct bytes bytes = {};

	put(&bytes, frame.key, KEY_LENGTH);
	put_number(&bytes, frame.flags, 1);
	put_number(&bytes, frame.revision, 1);
	put_number(&bytes, depths + strlen(frame.text), 2);
	if (frame.revision == ERDMA_REVISION)
		put_number(&bytes, frame.offers_crc ? ERDMA_OFFERS_CRC : 0, ERDMA_EXTRA);
	put_number(&bytes, (uint32_t)frame.ird << 16 | frame.ord, depths);
	put(&bytes, frame.text, strlen(frame.text));
	return bytes;
}

void mpa_send(struct peer *peer, struct mpa frame)
{
	struct bytes bytes = mpa_encode(frame);

	tcp_send(peer, bytes.data, bytes.length);
}

struct mpa mpa_receive(struct peer *peer)
{
	uint8_t bytes[MPA_HEADER];
	struct mpa frame = {};
	size_t length;

	CHECK(tcp_receive(peer, bytes, MPA_HEADER));
	memcpy(frame.key, bytes, KEY_LENGTH);
	frame.flags = bytes[KEY_LENGTH];
	frame.revision = bytes[KEY_LENGTH + 1];
	length = number_at(bytes + KEY_LENGTH + 2);
	CHECK(length <= MPA_MAX_DATA);
	if (frame.revision == ERDMA_REVISION) {
		CHECK(tcp_receive(peer, bytes, ERDMA_EXTRA));
		frame.offers_crc = number_at(bytes + 4) & ERDMA_OFFERS_CRC >> 16;
	}
	if (frame.flags & MPA_ENHANCED) {
		CHECK(length >= 4 && tcp_receive(peer, bytes, 4));
		frame.ird = number_at(bytes);
		frame.ord = number_at(bytes + 2);
		length -= 4;
	}
	CHECK(tcp_receive(peer, frame.text, length));
	return frame;
}

/* Returns the CRC32c in the byte order of the wire. */
static uint32_t crc32c(const uint8_t *bytes, size_t length)
{
	uint32_t crc = ~0U;

	while (length--) {
		crc ^= *bytes++;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
	}
	return htole32(~crc);
}

static struct bytes fpdu_start(size_t length, uint8_t ddp, enum rdmap_opcode opcode)
{
	struct bytes fpdu = {};

	put_number(&fpdu, length, 2);
	put_number(&fpdu, ddp, 1);
	put_number(&fpdu, RDMAP_VERSION | opcode, 1);
	return fpdu;
}

static struct bytes fpdu_finish(struct bytes fpdu, const void *payload, size_t length, bool crc)
{
	uint32_t sum;

	put(&fpdu, payload, length);
	put_number(&fpdu, 0, -fpdu.length % 4);
	sum = crc ? crc32c(fpdu.data, fpdu.length) : 0;
	put(&fpdu, &sum, sizeof(sum));
	return fpdu;
}

struct bytes fpdu_send(uint32_t msn, const void *payload, size_t length, bool crc)
{
	struct bytes fpdu = fpdu_start(UNTAGGED_HEADER + length, DDP_LAST_UNTAGGED, RDMAP_SEND);

	/* The Invalidate STag, the queue number and the message offset are all 0. */
	put_number(&fpdu, 0, 8);
	put_number(&fpdu, msn, 4);
	put_number(&fpdu, 0, 4);
	return fpdu_finish(fpdu, payload, length, crc);
}

struct bytes fpdu_write(const struct buffer *to, const void *payload, size_t length, bool crc)
{
	struct bytes fpdu = fpdu_start(TAGGED_HEADER + length, DDP_LAST_TAGGED, RDMAP_WRITE);

	put_number(&fpdu, to->rkey, 4);
	put_number(&fpdu, (uintptr_t)to->data, 8);
	return fpdu_finish(fpdu, payload, length, crc);
}

struct bytes fpdu_receive(struct peer *peer, bool crc)
{
	struct bytes fpdu;
	size_t padded;
	uint32_t sum;

	CHECK(tcp_receive(peer, fpdu.data, 2));
	padded = (2 + number_at(fpdu.data) + 3) / 4 * 4;
	fpdu.length = padded + sizeof(sum);
	CHECK(fpdu.length <= sizeof(fpdu.data));
	CHECK(tcp_receive(peer, fpdu.data + 2, fpdu.length - 2));
	sum = crc32c(fpdu.data, padded);
	CHECK(!crc || !memcmp(fpdu.data + padded, &sum, sizeof(sum)));
	return fpdu;
}

int fpdu_terminate_cause(const struct bytes *fpdu)
{
	if (fpdu->data[3] != (RDMAP_VERSION | RDMAP_TERMINATE))
		return -1;
	return number_at(fpdu->data + 2 + UNTAGGED_HEADER);
}
