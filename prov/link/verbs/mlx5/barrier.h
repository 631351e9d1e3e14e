/* The order of memory accesses, as a PCIe device sees it. These match rdma-core's barriers. */
#ifndef OL_LINK_VERBS_MLX5_BARRIER_H
#define OL_LINK_VERBS_MLX5_BARRIER_H

#include "base/compiler.h"

#if defined(__x86_64__)
#define OL_HAS_DEVICE_BARRIERS true
#define OL_DMA_WRITE_BARRIER ""
#define OL_DMA_READ_BARRIER "lfence"
#define OL_MMIO_FLUSH "sfence"
#elif defined(__aarch64__)
#define OL_HAS_DEVICE_BARRIERS true
#define OL_DMA_WRITE_BARRIER "dmb oshst"
#define OL_DMA_READ_BARRIER "dmb oshld"
#define OL_MMIO_FLUSH "dsb st"
#else
/* Other CPUs keep the generic path. */
#define OL_HAS_DEVICE_BARRIERS false
#define OL_DMA_WRITE_BARRIER ""
#define OL_DMA_READ_BARRIER ""
#define OL_MMIO_FLUSH ""
#endif

/* The device sees earlier writes to memory before later ones. */
OL_INLINE void ol_dma_write_barrier(void)
{
	__asm__ volatile(OL_DMA_WRITE_BARRIER ::: "memory");
}

/* Later accesses to memory follow earlier reads of what the device wrote. */
OL_INLINE void ol_dma_read_barrier(void)
{
	__asm__ volatile(OL_DMA_READ_BARRIER ::: "memory");
}

/* Earlier writes, to memory or to a write-combining page, leave the CPU before later ones. */
OL_INLINE void ol_mmio_flush(void)
{
	__asm__ volatile(OL_MMIO_FLUSH ::: "memory");
}

#endif
