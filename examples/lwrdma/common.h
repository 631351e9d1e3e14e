/* What the file copy and the key-value store share. */
#ifndef EXAMPLE_COMMON_H
#define EXAMPLE_COMMON_H

#include <err.h>
#include <lwrdma.h>
#include <stdlib.h>

#define CONNECT_TIMEOUT 30000
#define HASH_START UINT64_C(0xcbf29ce484222325)

static inline int64_t must(int64_t result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s", lwrdma_strerror(result));
	return result;
}

static inline int port_from(const char *text)
{
	char *end;
	const long port = strtol(text, &end, 10);

	if (*end || port < 1 || port > UINT16_MAX)
		errx(EXIT_FAILURE, "'%s' is not a port", text);
	return (int)port;
}

/* FNV-1a, which finds accidents but not forgery. */
static inline uint64_t hash(uint64_t sum, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		sum = (sum ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
	return sum;
}

#endif
