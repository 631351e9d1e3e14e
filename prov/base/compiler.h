/* Hints to the compiler, and the small macros that every layer uses. */
#ifndef OL_BASE_COMPILER_H
#define OL_BASE_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ol_likely(condition) __builtin_expect(!!(condition), 1)
#define ol_unlikely(condition) __builtin_expect(!!(condition), 0)
#define OL_INLINE static inline __attribute__((always_inline))
#define OL_NOINLINE __attribute__((noinline))
#define OL_COLD __attribute__((cold, noinline))
#define OL_PRINTF(text, first) __attribute__((format(printf, text, first)))

#define OL_CACHE_LINE 64
#define OL_KIB ((size_t)1024)
#define OL_MIB (1024 * OL_KIB)

#define ol_container_of(pointer, type, member)                                                     \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define ol_count_of(array) (sizeof(array) / sizeof((array)[0]))

/* Wire fields are in the host's byte order, which is therefore part of the format. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "onload needs a little-endian CPU");
_Static_assert(sizeof(void *) == 8, "onload needs a 64-bit CPU");

static inline uint64_t ol_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t ol_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t ol_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

static inline void ol_prefetch_for_writing(const void *address)
{
#if defined(__x86_64__)
	/* The builtin fetches only for reading, unless the whole build assumes a newer CPU. */
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

static inline void ol_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
