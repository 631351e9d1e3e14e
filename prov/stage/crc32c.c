#include "stage/crc32c.h"

#include <pthread.h>
#include <string.h>

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_INSTRUCTION __attribute__((target("sse4.2")))
#define HAS_INSTRUCTION() __builtin_cpu_supports("sse4.2")
#define ADD_WORD _mm_crc32_u64
#define ADD_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define WITH_INSTRUCTION __attribute__((target("+crc")))
#define HAS_INSTRUCTION() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define ADD_WORD __crc32cd
#define ADD_BYTE __crc32cb
#endif

#define POLYNOMIAL 0x82f63b78 /* reflected */

/* tables[n][b]: the remainder of byte b followed by n zero bytes. */
static uint32_t tables[8][256];

static void fill_tables(void)
{
	for (unsigned byte = 0; byte < 256; byte++) {
		uint32_t crc = byte;

		for (unsigned n = 0; n < 8; n++) {
			for (unsigned bit = 0; bit < 8; bit++)
				crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
			tables[n][byte] = crc;
		}
	}
}

static uint64_t word_at(const uint8_t *bytes)
{
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

uint32_t ol_crc32c_portable(const void *data, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const uint8_t *bytes = data;
	uint32_t crc = UINT32_MAX;

	pthread_once(&once, fill_tables);
	for (; length >= 8; bytes += 8, length -= 8) {
		const uint64_t word = word_at(bytes) ^ crc;

		crc = 0;
		for (unsigned n = 0; n < 8; n++)
			crc ^= tables[7 - n][word >> 8 * n & 0xff];
	}
	for (; length; length--)
		crc = crc >> 8 ^ tables[0][(crc ^ *bytes++) & 0xff];
	return ~crc;
}

#ifdef WITH_INSTRUCTION
WITH_INSTRUCTION static uint32_t by_instruction(const uint8_t *bytes, size_t length)
{
	uint64_t crc = UINT32_MAX;

	for (; length >= 8; bytes += 8, length -= 8)
		crc = ADD_WORD(crc, word_at(bytes));
	for (; length; length--)
		crc = ADD_BYTE(crc, *bytes++);
	return ~(uint32_t)crc;
}
#endif

uint32_t ol_crc32c(const void *data, size_t length)
{
#ifdef WITH_INSTRUCTION
	if (HAS_INSTRUCTION())
		return by_instruction(data, length);
#endif
	return ol_crc32c_portable(data, length);
}
