/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The device without a provider: uverbs commands written by hand, and queues
 * and doorbells in the base ERDMA format. Any process that may open the device
 * can do this, so no protection may depend on a provider's checks.
 */
#ifndef RAW_H
#define RAW_H

#include <rdma/ib_user_verbs.h>

#include "endpoint.h"
#include "ferrule-abi.h"

#define RAW_DEPTH 16
#define RAW_BLOCK 32
/* The size of each queue: one of the adapter's pages, whatever the size of the CPU's. */
#define RAW_QUEUE (4 * KIB)

/* A command's parts. Driver data follows ib_core's, in both directions. */
struct raw_command {
	uint32_t command;
	const void *core, *driver;
	size_t core_size, driver_size;
	void *core_reply, *driver_reply;
	size_t core_reply_size, driver_reply_size;
};

#define RAW_PART(name, pointer) .name = (pointer), .name##_size = sizeof(*(pointer))

/* Returns 0 or an errno value. */
int raw_execute(int fd, struct raw_command command);

/* Opens the device's uverbs file, which has no context yet. */
int raw_open_file(void);

enum raw_doorbell { RAW_SEND, RAW_RECEIVE, RAW_COMPLETION, RAW_DOORBELLS };

/* A context with a PD, a CQ on a channel, and an RC queue pair. */
struct raw {
	int fd, channel;
	struct erdma_uresp_alloc_ctx context;
	volatile uint64_t *doorbells[RAW_DOORBELLS];
	uint32_t pd_handle, cq_handle, qp_handle;
	uint32_t cqn, qpn;
	/* The records are in the order of enum raw_doorbell. */
	uint8_t *sq, *rq, *cq;
	volatile uint64_t *records;
	uint16_t sq_index, rq_index;
	uint32_t cq_index;
};

void raw_open(struct raw *raw);
void raw_qp_command(const struct raw *raw, struct ib_uverbs_create_qp *command);

/* Connects from the GID of @like, with PSN 0. */
void raw_connect(struct raw *raw, const struct endpoint *like, const struct address *remote);
void raw_register(struct raw *raw, struct buffer *buffer, int access);

/* The base interface's opcodes and syndromes. */
enum { RAW_OP_SEND = 2, RAW_OP_REG_MR = 14, RAW_OP_UNKNOWN = 31 };
enum { RAW_BAD_ENTRY = 8, RAW_FLUSHED = 15 };

/*
 * These write an entry, or nothing for arming, and return the doorbell word
 * that announces it. @body follows the entry's first 8 bytes.
 */
uint64_t raw_queue_entry(struct raw *raw, int opcode, int elements, const void *body, size_t size);
uint64_t raw_queue_send(struct raw *raw, struct ibv_sge sge);
uint64_t raw_queue_receive(struct raw *raw, struct ibv_sge sge);
uint64_t raw_arming(struct raw *raw);

/* Rings @doorbell on @raw's page, and leaves the record alone. */
void raw_knock(struct raw *raw, enum raw_doorbell doorbell, uint64_t word);

/* Stores the record and rings, as a provider would. */
void raw_ring(struct raw *raw, enum raw_doorbell doorbell, uint64_t word);

bool raw_cq_empty(struct raw *raw);

/* Waits for a completion, and returns its syndrome: 0 for success. */
int raw_completion(struct raw *raw);

#endif
