/* The FI_ONLOAD_* variables. */
#include <stdio.h>

#include "tests/api/support/support.h"

struct setting {
	const char *name;
	const char *value;
};

static int getinfo_with(const struct setting *setting)
{
	const char *usual = getenv(setting->name);
	char before[64];
	struct fi_info *info = NULL;

	snprintf(before, sizeof(before), "%s", usual ? usual : "");
	setenv(setting->name, setting->value, 1);
	const int result = fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info);
	setenv(setting->name, before, 1);
	fi_freeinfo(info);
	return result;
}

TEST(malformed_ones_are_named, SILENT | ALONE)
{
	static const struct setting malformed[] = {
		{"FI_ONLOAD_LINKS", "sctp"},
		{"FI_ONLOAD_LINKS", "shm,shm"},
		{"FI_ONLOAD_LINKS", "shm,,udp"},
		{"FI_ONLOAD_PROGRESS", "auto"},
		{"FI_ONLOAD_CORES", "3-1"},
		{"FI_ONLOAD_CORES", "%s%n"},
		{"FI_ONLOAD_PIPELINE", "fastest"},
		{"FI_ONLOAD_PORTS", "70000"},
		{"FI_ONLOAD_DEVICE", "rxe0:x"},
		{"FI_ONLOAD_SL", "16"},
		{"FI_ONLOAD_PKEY", "0x8000"},
		{"FI_ONLOAD_TCLASS", "-1"},
		{"FI_ONLOAD_PEER_TIMEOUT", "soon"},
		{"FI_ONLOAD_PEER_TIMEOUT", "0"},
		{"FI_ONLOAD_UNEXPECTED_BYTES", "64 kilos"},
		{"FI_ONLOAD_UNEXPECTED_BYTES", "99999999999999999999"},
		{"FI_ONLOAD_UNEXPECTED_COUNT", "0"},
		{"FI_ONLOAD_QUEUE_PAIRS", "1.5"},
		{"FI_ONLOAD_PIN_CACHE", "-1"},
		{"FI_ONLOAD_REVOKE_KEYS", "sometimes"},
		{"FI_ONLOAD_ODP", "2x"},
		{"FI_ONLOAD_REPORT", "maybe"},
	};

	FOR_EACH(setting, malformed)
	REFUSED(getinfo_with(setting), -FI_ENODATA, setting->name);
}

TEST(as_people_type_them, SILENT | ALONE)
{
	static const struct setting tolerated[] = {
		{"FI_ONLOAD_LINKS", " SHM , Udp "},
		{"FI_ONLOAD_PROGRESS", "Caller"},
		{"FI_ONLOAD_PROGRESS", ""},
		{"FI_ONLOAD_CORES", "0"},
		{"FI_ONLOAD_PORTS", "7000-7999"},
		{"FI_ONLOAD_PEER_TIMEOUT", "2.5"},
		{"FI_ONLOAD_UNEXPECTED_BYTES", "64 KiB"},
		{"FI_ONLOAD_PIN_CACHE", "0"},
	};

	FOR_EACH(setting, tolerated)
	OK(getinfo_with(setting));
}

TEST(missing_interface_is_named, SILENT | ALONE | NOT_VERBS | NOT_SHM)
{
	REFUSED(getinfo_with(&(struct setting){"FI_ONLOAD_IFACE", "absent0"}), -FI_ENODATA,
		"absent0");
}

TEST(each_is_documented_but_the_job_key, SILENT)
{
	static const char *const names[] = {"LINKS", "PROGRESS", "CORES",	"PIPELINE",
					    "IFACE", "PORTS",	 "DEVICE",	"SL",
					    "PKEY",  "TCLASS",	 "PEER_TIMEOUT"};
	struct fi_param *parameters;
	size_t documented = 0;
	int count;

	OK(fi_getparams(&parameters, &count));
	for (const struct fi_param *each = parameters; each < parameters + count; each++) {
		assert_string_not_equal(each->name, "FI_ONLOAD_JOB_KEY");
		FOR_EACH(name, names)
		documented += !strncmp(each->name, "FI_ONLOAD_", 10) &&
			      !strcmp(each->name + 10, *name) && *each->help_string;
	}
	fi_freeparams(parameters);
	assert_int_equal(documented, COUNT(names));
}

TEST(unknown_ones_are_named_with_the_nearest, SILENT | ALONE)
{
	static const struct setting mistakes[] = {
		{"FI_ONLOAD_LINK", "FI_ONLOAD_LINKS"},
		{"FI_ONLOAD_TIMEOUT", "FI_ONLOAD_PEER_TIMEOUT"},
		{"fi_onload_iface", "FI_ONLOAD_IFACE"},
		{"FI_ONLOAD_JOBKEY", "FI_ONLOAD_JOB_KEY"},
	};

	FOR_EACH(mistake, mistakes)
	{
		REFUSED(getinfo_with(&(struct setting){mistake->name, "hidden"}), 0,
			mistake->value);
		assert_non_null(strstr(recent_messages(), mistake->name));
		assert_null(strstr(recent_messages(), "hidden"));
	}
}
