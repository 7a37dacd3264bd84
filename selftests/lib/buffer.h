/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Memory for transfers. A buffer lies between two guard pages, and every byte
 * of all three holds GUARD until a test or the adapter stores a pattern there.
 * A pattern is an endless pseudo-random string chosen by a seed, so two guests
 * can compare bytes without exchanging them.
 */
#ifndef BUFFER_H
#define BUFFER_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#define GUARD 0xa5

#define ACCESS_ALL								\
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |			\
	 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

struct buffer {
	/* The buffer and its guards. */
	uint8_t *map;
	size_t map_length;
	/* The buffer, which is exactly what gets registered. */
	uint8_t *data;
	size_t length;
	struct ibv_mr *mr;
	uint32_t lkey, rkey;
};

/* Stores bytes @from to @from + @length of the pattern. */
void pattern_store(uint8_t *to, size_t length, uint64_t seed, size_t from);
bool pattern_matches(const uint8_t *bytes, size_t length, uint64_t seed, size_t from);
bool guard_intact(const uint8_t *bytes, size_t length);

/* Maps @length bytes of 4 KiB pages, starting @shift bytes into the first. */
struct buffer buffer_map(size_t length, size_t shift);

/* Maps @count pages of 2 MiB, with no guards, for the caller to choose a buffer in. */
struct buffer buffer_map_huge(size_t count);

/* Returns a dma-buf of @memory->map_length bytes, which it also maps at @memory->map. */
int buffer_export(struct buffer *memory);

void buffer_register(struct buffer *buffer, struct ibv_pd *pd, int access);
void buffer_deregister(struct buffer *buffer);

/* Maps and registers; deregisters and unmaps. */
struct buffer buffer_new(struct ibv_pd *pd, size_t length, size_t shift, int access);
void buffer_free(struct buffer *buffer);

void buffer_wipe(const struct buffer *buffer);
void buffer_fill(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed);

/* Whether the range holds the pattern and every other byte, guards included, is GUARD. */
bool buffer_holds(const struct buffer *buffer, size_t offset, size_t length, uint64_t seed);
bool buffer_untouched(const struct buffer *buffer);

/* The buffer as requests name it through another @address and @key. */
struct buffer buffer_alias(uint64_t address, uint32_t key);

struct ibv_sge buffer_sge(const struct buffer *buffer, size_t offset, size_t length);

#endif
