/*
 * The job key is in no memory that other processes are given. The suite looks at what
 * is printed.
 */
#include <sodium.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/field/field.h"

/* Returns 1 if the descriptor is shared memory of the provider's, which must not hold the bytes. */
static unsigned search(int fd, const void *bytes, size_t length)
{
	char path[64], target[128] = "";
	struct stat status;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, "memfd:onload"))
		return 0;
	OK(fstat(fd, &status));
	void *memory = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0);

	assert_true(memory != MAP_FAILED);
	assert_null(memmem(memory, (size_t)status.st_size, bytes, length));
	OK(munmap(memory, (size_t)status.st_size));
	return 1;
}

TEST(the_job_key_is_in_no_shared_memory, ALONE)
{
	static const char key[] = "a-key-that-must-stay-unseen"; /* as in the suite */
	uint8_t hash[crypto_generichash_BYTES];
	unsigned searched = 0;

	setenv("FI_ONLOAD_JOB_KEY", key, 1);
	PAIR(a, b);

	HERE(exchange(a, b, LARGE));
	OK(crypto_generichash(hash, sizeof(hash), (const uint8_t *)key, strlen(key), NULL, 0));
	for (int fd = 0; fd < 100; fd++)
		searched += search(fd, key, strlen(key)) & search(fd, hash, sizeof(hash));
	/* The counters, and over shm each endpoint's segment. */
	assert_true(searched >= (configuration.link == FI_ONLOAD_LINK_SHM ? 3 : 1));
	assert_null(strstr(fi_tostr(a->info, FI_TYPE_INFO), key));
}
