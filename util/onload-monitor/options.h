/* onload-monitor's command line. */
#ifndef ONLOAD_MONITOR_OPTIONS_H
#define ONLOAD_MONITOR_OPTIONS_H

#include <sys/socket.h>

#include "base/compiler.h"

#define TOKEN_MAX 256

/* Times are in seconds. */
struct options {
	struct sockaddr_storage listen;
	char token[TOKEN_MAX + 1]; /* empty: none is asked for */
	const char *history;	   /* NULL: the default place */
	size_t history_bytes;
	double interval;
	bool sweep;
	double sweep_interval;
	double discover_interval;
	char *device;
	int device_port;
	uint64_t m_key;
	bool forget_fabric;
	bool ipoib;
	const char *sysfs;
	const char *prometheus;
	uint64_t error_threshold;
	uint64_t wait_threshold;
	double stall_threshold;
};

/* Exits on --help, and on a mistake, which it names. */
void options_parse(struct options *options, int argc, char **argv);

#endif
