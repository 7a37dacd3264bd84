// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The Multiboot kernel of the VM that migrates. It fills 16 MiB with noise, and then
 * changes it a page at a time, for ever, so that a migration has pages to send again.
 */
#include <stdint.h>

#define PAGE_WORDS 1024
#define PAGES 4096
#define BUSY_PAGES 64

/* The workload reads this counter to see that the VM runs. It is 0 until the memory is filled. */
#define ROUNDS ((volatile uint32_t *)0x200000)
#define NOISE ((volatile uint32_t *)0x400000)

/* The Multiboot header, and a stack. */
asm(".long 0x1badb002, 0, -0x1badb002\n"
    ".globl _start\n"
    "_start: mov $0x200000, %esp\n"
    "	jmp run");

void run(void)
{
	uint32_t state = 1;

	for (uint32_t page = 0;; page++) {
		uint32_t place = page < PAGES ? page : page % BUSY_PAGES * (PAGES / BUSY_PAGES);

		for (uint32_t i = 0; i < PAGE_WORDS; i++)
			NOISE[place * PAGE_WORDS + i] = state = state * 1664525 + 1013904223;
		if (page >= PAGES)
			++*ROUNDS;
	}
}
