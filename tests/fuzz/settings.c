/*
 * An input's first byte picks a setting, and the rest is its value. That must be refused by name,
 * or mean the same in capitals and between spaces; and a plain number must mean itself.
 */
#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "link/udp/udp.h"
#include "stage/pipe.h"
#include "tests/fuzz/fuzz.h"

#define VALUE_MAX 1024

static const struct setting {
	const char *name;
	bool keeps_case;
	size_t number_at; /* in struct ol_settings; 0: it is no size or count */
} table[] = {
	{.name = "FI_ONLOAD_LINKS"},
	{.name = "FI_ONLOAD_PROGRESS"},
	{.name = "FI_ONLOAD_CORES"},
	{.name = "FI_ONLOAD_PIPELINE", .keeps_case = true},
	{.name = "FI_ONLOAD_IFACE", .keeps_case = true},
	{.name = "FI_ONLOAD_PORTS"},
	{.name = "FI_ONLOAD_DEVICE", .keeps_case = true},
	{.name = "FI_ONLOAD_SL"},
	{.name = "FI_ONLOAD_PKEY"},
	{.name = "FI_ONLOAD_TCLASS"},
	{.name = "FI_ONLOAD_PEER_TIMEOUT"},
	{"FI_ONLOAD_UNEXPECTED_BYTES", false, offsetof(struct ol_settings, unexpected_bytes)},
	{"FI_ONLOAD_UNEXPECTED_COUNT", false, offsetof(struct ol_settings, unexpected_count)},
	{"FI_ONLOAD_QUEUE_PAIRS", false, offsetof(struct ol_settings, queue_pairs)},
	{"FI_ONLOAD_PIN_CACHE", false, offsetof(struct ol_settings, mr_cache_bytes)},
	{.name = "FI_ONLOAD_REPORT"},
	{.name = "FI_ONLOAD_REVOKE_KEYS"},
};

static bool accepts(const char *name, const char *value, struct ol_settings *settings)
{
	char **const usual = environ;
	struct ol_reason reason;
	char *variable;
	const int length = asprintf(&variable, "%s=%s", name, value);

	assert(length > 0);
	/* Not setenv, which keeps every value that it was ever given. */
	environ = (char *[]){variable, NULL};
	const int error = ol_settings_read(settings, &reason);

	environ = usual;
	free(variable);
	assert(!error || strstr(reason.text, name));
	return !error;
}

static void check_pipeline(const char *text)
{
	struct ol_pipe_description description;
	struct ol_pipeline_config config;
	struct ol_reason reason;

	if (ol_pipeline_config_make(&config, text, OL_IN_ORDER, OL_DATAGRAM, &reason)) {
		assert(strstr(reason.text, "FI_ONLOAD_PIPELINE"));
		return;
	}
	const int error = ol_pipeline_config_agree(&config, &config.wire, &reason);

	assert(!error);
	ol_pipe_describe(&config, OL_INTACT, OL_IP_FRAME_MIN, &description);
}

static void check_iface(const struct ol_settings *settings)
{
	struct ol_reason reason;
	struct ol_iface iface;

	if (ol_iface_choose(settings, AF_UNSPEC, NULL, &iface, &reason))
		assert(strstr(reason.text, "FI_ONLOAD_IFACE"));
}

static void check_number(const char *value, const void *read)
{
	char text[32];

	if (value[strspn(value, "0123456789")] || *value < '1')
		return;
	snprintf(text, sizeof(text), "%zu", *(const size_t *)read);
	assert(!strcmp(text, value));
}

static void check(const struct setting *setting, const char *value)
{
	static struct ol_settings plain, other;
	const bool valid = accepts(setting->name, value, &plain);
	char variant[VALUE_MAX + 8];

	snprintf(variant, sizeof(variant), " %s\t\n", value);
	for (char *letter = variant; *letter && !setting->keeps_case; letter++)
		*letter = (char)toupper((unsigned char)*letter);
	const bool variant_valid = accepts(setting->name, variant, &other);

	assert(variant_valid == valid);
	if (!valid)
		return;
	assert(!memcmp((char *)&plain, (char *)&other, sizeof(plain)));
	if (setting->number_at)
		check_number(value, (char *)&plain + setting->number_at);
	if (*plain.pipeline)
		check_pipeline(plain.pipeline);
	if (plain.iface_count)
		check_iface(&plain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = {data, ol_min(size, VALUE_MAX)};
	const struct setting *setting = &table[take_byte(&input) % ol_count_of(table)];
	char *value = copy_of(input, 1);

	check(setting, value);
	free(value);
	return 0;
}
