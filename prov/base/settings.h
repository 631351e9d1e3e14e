/* The FI_ONLOAD_* settings, parsed and checked. */
#ifndef OL_BASE_SETTINGS_H
#define OL_BASE_SETTINGS_H

#include <sched.h>

#include "base/log.h"

/* The values are those of enum fi_onload_link, and appear on the wire. */
enum ol_link_kind {
	OL_LINK_SHM,
	OL_LINK_RC,
	OL_LINK_UD,
	OL_LINK_UDP,
	OL_LINK_TCP,
	OL_LINK_KINDS,
};

extern const char *const ol_link_names[OL_LINK_KINDS];

#define OL_UNSET (-1)
#define OL_PIPELINE_TEXT_MAX 256
#define OL_RAILS_MAX 4 /* of adapter ports, and of IP interfaces */

/* One item of FI_ONLOAD_DEVICE. The numbers may be OL_UNSET. */
struct ol_device_choice {
	char name[64];
	int port;
	int gid_index;
};

struct ol_settings {
	enum ol_link_kind links[OL_LINK_KINDS]; /* allowed, best first */
	unsigned link_count;
	bool links_given;
	bool engine;
	cpu_set_t cores;		     /* empty: no dedicated onload cores */
	char pipeline[OL_PIPELINE_TEXT_MAX]; /* empty: derived; stage/ parses it */
	char ifaces[OL_RAILS_MAX][64];	     /* link/udp parses them */
	unsigned iface_count;		     /* 0: chosen */
	uint16_t port_low;		     /* both 0: any port */
	uint16_t port_high;
	struct ol_device_choice devices[OL_RAILS_MAX];
	unsigned device_count;	   /* 0: the nearest */
	char preferred_device[64]; /* no setting: the adapter that names the domain, if any */
	int service_level;	   /* this and the next two may be OL_UNSET */
	int pkey;
	int traffic_class;
	uint64_t peer_timeout; /* nanoseconds */
	size_t unexpected_bytes;
	size_t unexpected_count;
	size_t queue_pairs; /* per endpoint; further peers use ud. SIZE_MAX: a share of the host's
			     */
	size_t mr_cache_bytes; /* registrations kept after use; 0: none */
	bool revoke_keys;      /* a peer's access to a buffer ends with its transfer */
	bool direct;	       /* mlx5 queues are written without the driver */
	bool relaxed_ordering;
	bool odp;
	bool list_adapters; /* fi_getinfo gives a domain for each, whatever the hints */
	bool report;
};

/* Makes the settings known to libfabric, for `fi_info -e`. */
void ol_settings_define(void);

/* Names each unknown FI_ONLOAD_* variable on stderr, with the nearest real one. */
void ol_settings_check_names(void);

/*
 * Reads the environment, and libfabric.conf once libfabric has started. A malformed value gives
 * -FI_EINVAL and a reason that names it.
 */
int ol_settings_read(struct ol_settings *settings, struct ol_reason *reason);

bool ol_settings_allow(const struct ol_settings *settings, enum ol_link_kind link);

/* Whether the user has asked for the link, so that it is an error if it cannot be opened. */
bool ol_settings_require(const struct ol_settings *settings, enum ol_link_kind link);

#endif
