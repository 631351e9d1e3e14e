#include "tests/verbs/connectx.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/connectx/control.h"

uint64_t connectx(const char *format, ...)
{
	struct cx_reply reply;
	va_list arguments;
	char line[256];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (!cx_control(line, &reply)) {
		fprintf(stderr, "connectx %s: %s\n", line, reply.body);
		abort();
	}
	return strtoull(reply.body, NULL, 10);
}

uint64_t counted(const char *counter)
{
	return connectx("get mlx5_0 %s", counter);
}

int connectx_reset(void **state)
{
	static const char *const variables[] = {
		"FI_ONLOAD_DEVICE", "FI_ONLOAD_SL",	      "FI_ONLOAD_PKEY",
		"FI_ONLOAD_TCLASS", "FI_ONLOAD_PEER_TIMEOUT", "FI_ONLOAD_LINKS",
		"FI_ONLOAD_DIRECT", "FI_ONLOAD_QUEUE_PAIRS",  "FI_ONLOAD_RELAXED_ORDERING",
		"MPI_LOCALRANKID",  "MPI_LOCALNRANKS"};

	for (size_t i = 0; i < ol_count_of(variables); i++)
		unsetenv(variables[i]);
	connectx("clear");
	connectx("add mlx5_0");
	return 0;
}
