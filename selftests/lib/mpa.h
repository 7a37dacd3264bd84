/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Encodes and decodes MPA frames and FPDUs for a plain TCP socket. This follows the RFCs
 * and shares no code with Ferrule.
 */
#ifndef MPA_H
#define MPA_H

#include "tcp.h"

/* Skips the test unless the driver implements the standard revisions of MPA. */
#define REQUIRE_STANDARD()							\
	do {									\
		REQUIRE("DRIVER", "ferrule");					\
		REQUIRE("PROFILE", "extended");					\
	} while (0)

#define REQUEST_KEY "MPA ID Req Frame"
#define REPLY_KEY "MPA ID Rep Frame"

/* RFC 5044 section 7.1, and RFC 6581 section 6. */
#define MPA_HEADER 20
#define MPA_MAX_DATA 512
enum { MPA_MARKERS = 0x80, MPA_CRC = 0x40, MPA_REJECT = 0x20, MPA_ENHANCED = 0x10 };

/* RFC 6581 section 9: the flags in the IRD word and in the ORD word. */
#define MPA_DEPTH_MASK 0x3fff
enum { MPA_PEER_TO_PEER = 0x8000 };
enum { MPA_WRITE_FIRST = 0x8000, MPA_READ_FIRST = 0x4000 };

/* ERDMA's own MPA revision has 8 more bytes after the header, which PD_Length does not count. */
#define ERDMA_REVISION 129
/* Ferrule's flag in those 8 bytes, with which a request offers a CRC. */
#define ERDMA_OFFERS_CRC 0x80000000U

/* An MPA request or reply. @ird and @ord are present only with MPA_ENHANCED. */
struct mpa {
	char key[17];
	uint8_t flags, revision;
	uint16_t ird, ord;
	char text[MPA_MAX_DATA + 1];
	bool offers_crc;
};

struct bytes {
	size_t length;
	uint8_t data[1024];
};

struct bytes mpa_encode(struct mpa frame);
void mpa_send(struct peer *peer, struct mpa frame);
struct mpa mpa_receive(struct peer *peer);

/* RFC 5040 section 4.3. */
enum rdmap_opcode { RDMAP_WRITE, RDMAP_READ_REQUEST, RDMAP_READ_RESPONSE, RDMAP_SEND, RDMAP_TERMINATE = 7 };

/* These encode a whole message as one FPDU, with a valid CRC if @crc is set. */
struct bytes fpdu_send(uint32_t msn, const void *payload, size_t length, bool crc);
struct bytes fpdu_write(const struct buffer *to, const void *payload, size_t length, bool crc);

/* Receives the next FPDU, and checks its CRC if @crc is set. */
struct bytes fpdu_receive(struct peer *peer, bool crc);

/* Returns the layer, type and code of a Terminate as 0xLTCC, or -1 for any other message. */
int fpdu_terminate_cause(const struct bytes *fpdu);

#endif
