#include "stage/crc32c.h"

#include <string.h>

#include "tests/stage/unit.h"

static void assert_crc(const void *data, size_t length, uint32_t crc)
{
	assert_int_equal(ol_crc32c(data, length), crc);
	assert_int_equal(ol_crc32c_portable(data, length), crc);
}

/* The customary check value, and those of iSCSI. */
static void known_values(void **state)
{
	uint8_t bytes[32] = {0};

	assert_crc("", 0, 0);
	assert_crc("123456789", 9, 0xe3069283);
	assert_crc(bytes, sizeof(bytes), 0x8a9136aa);
	memset(bytes, 0xff, sizeof(bytes));
	assert_crc(bytes, sizeof(bytes), 0x62a8ab43);
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i;
	assert_crc(bytes, sizeof(bytes), 0x46dd794e);
}

static void both_ways_agree_at_every_length_and_alignment(void **state)
{
	uint8_t bytes[600];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i * i * 131 >> 3;
	for (size_t start = 0; start < 8; start++)
		for (size_t length = 0; start + length <= sizeof(bytes); length++)
			assert_int_equal(ol_crc32c(bytes + start, length),
					 ol_crc32c_portable(bytes + start, length));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(known_values),
		cmocka_unit_test(both_ways_agree_at_every_length_and_alignment),
	};

	return cmocka_run_group_tests_name("crc32c", tests, NULL, NULL);
}
