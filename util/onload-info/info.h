/* onload-info: what the provider would use on this host, and why it would not use the rest. */
#ifndef ONLOAD_INFO_INFO_H
#define ONLOAD_INFO_INFO_H

#include <rdma/fabric.h>

#include "base/settings.h"
#include "link/udp/udp.h"
#include "stage/pipe.h"

/* Filled in by probe_host, with the provider's own functions. An error has its reason. */
struct host {
	struct ol_settings settings;
	struct ol_pipeline_config config;
	int iface_error;
	struct ol_reason iface_reason;
	struct ol_iface iface;
	int device_error;
	struct ol_reason device_reason;
	unsigned device_mtu;
};

enum verdict {
	USED,
	UNUSED,
	LIMITED, /* works, but not as well as it could */
	BROKEN,
};

/* output.c. Names and settings are other people's text, so control characters are replaced. */
void heading(const char *title);
void show_text(char *line);
OL_PRINTF(3, 4) void finding(enum verdict verdict, const char *subject, const char *format, ...);
/* Whether any finding was BROKEN. */
bool found_fault(void);

/* network.c */
void probe_host(struct host *host);
void show_devices(const struct host *host);
void show_interfaces(const struct host *host);
void show_links(const struct host *host);
void show_pipelines(const struct host *host);

/* process.c */
void show_cores(const struct host *host);
void show_limits(const struct host *host);

/* mpi.c. `launcher` ends with NULL. False if no job ran on the provider. */
bool show_mpi(char *const *launcher);

/* hints.c. add_hint exits if `text` is not a NAME=VALUE that it knows. */
void add_hint(struct fi_info *hints, char *text);
void show_hints(const struct host *host, const struct fi_info *hints);

#endif
