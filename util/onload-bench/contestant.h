/* A provider with the settings under which it competes: PROVIDER[:NAME=VALUE]... */
#ifndef BENCH_CONTESTANT_H
#define BENCH_CONTESTANT_H

#include <rdma/fabric.h>
#include <stdbool.h>

#define SETTINGS_MAX 16

struct contestant {
	const char *label;
	const char *command; /* an MPI launcher's; then no other field is used */
	char *provider;	     /* owns the text that the other fields point into */
	const char *domain;
	const char *node;
	enum fi_ep_type type;
	enum fi_progress progress;
	enum fi_threading threading;
	bool free_helpers;	      /* the provider's threads do not inherit the rank's binding */
	char *settings[SETTINGS_MAX]; /* NAME=VALUE, for the environment */
	size_t setting_count;
};

/* Ends the program with a message if the text is malformed. The text must outlive the result. */
void contestant_parse(struct contestant *contestant, const char *text);

/* The same for [label=TEXT] COMMAND. */
void contestant_parse_command(struct contestant *contestant, const char *text);

/* Call before libfabric first reads the environment. */
void contestant_set_environment(const struct contestant *contestant);

#endif
