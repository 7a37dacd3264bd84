// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The macros and inline functions for which Linux 7.2 has no Rust helper. */

#include <asm/barrier.h>
#include <linux/spinlock.h>

/* Only Rust calls these functions, so none has a prototype elsewhere. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

unsigned long rust_compat_spin_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

bool rust_compat_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags)
{
	return spin_trylock_irqsave(lock, *flags);
}

void rust_compat_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

void rust_compat_dma_mb(void)
{
	dma_mb();
}

void rust_compat_dma_rmb(void)
{
	dma_rmb();
}

void rust_compat_dma_wmb(void)
{
	dma_wmb();
}
