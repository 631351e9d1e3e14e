#include "base/copy.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

AVX2 OL_INLINE void copy_line(char *to, const char *from, bool past_cache)
{
	const __m256i low = _mm256_loadu_si256((const void *)from);
	const __m256i high = _mm256_loadu_si256((const void *)(from + 32));

	if (past_cache) {
		_mm256_stream_si256((void *)to, low);
		_mm256_stream_si256((void *)(to + 32), high);
	} else {
		_mm256_storeu_si256((void *)to, low);
		_mm256_storeu_si256((void *)(to + 32), high);
	}
}

/* The last byte lands last, since programs poll on it. */
AVX2 OL_INLINE void copy_lines(char *to, const char *from, size_t length, bool past_cache)
{
	const size_t last = length - OL_CACHE_LINE;

	copy_line(to, from, false);
#pragma GCC unroll 2
	for (size_t at = OL_CACHE_LINE - (uintptr_t)to % OL_CACHE_LINE; at < last;
	     at += OL_CACHE_LINE)
		copy_line(to + at, from + at, past_cache);
	/* Streaming stores are not ordered by a later release. */
	if (past_cache)
		_mm_sfence();
	copy_line(to + last, from + last, false);
}

AVX2 static void copy_with_avx2(char *to, const char *from, size_t length, bool past_cache)
{
	if (past_cache)
		copy_lines(to, from, length, true);
	else
		copy_lines(to, from, length, false);
}

AVX2 static void stream_lines(char *to, const char *from, size_t length)
{
	for (size_t at = 0; at < length; at += OL_CACHE_LINE)
		copy_line(to + at, from + at, true);
	_mm_sfence();
}
#endif

static void copy(void *to, const void *from, size_t length, bool past_cache)
{
#if defined(__x86_64__)
	if (length >= OL_COPY_LONG && __builtin_cpu_supports("avx2")) {
		copy_with_avx2(to, from, length, past_cache);
		return;
	}
#endif
	memcpy(to, from, length);
}

void ol_copy_long(void *to, const void *from, size_t length)
{
	copy(to, from, length, false);
}

void ol_copy_past_cache(void *to, const void *from, size_t length)
{
	copy(to, from, length, true);
}

void ol_copy_streaming(void *to, const void *from, size_t length)
{
#if defined(__x86_64__)
	if (__builtin_cpu_supports("avx2")) {
		const size_t start = -(uintptr_t)to % OL_CACHE_LINE;
		const size_t end = length - (length - start) % OL_CACHE_LINE;

		/* The partial lines go first, so that their misses overlap with the rest. */
		memcpy(to, from, start);
		memcpy((char *)to + end, (const char *)from + end, length - end);
		stream_lines((char *)to + start, (const char *)from + start, end - start);
		return;
	}
#endif
	memcpy(to, from, length);
}
