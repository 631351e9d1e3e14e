/* The rc and ud links, and the RDMA devices that a domain's endpoints share. */
#ifndef OL_LINK_VERBS_VERBS_H
#define OL_LINK_VERBS_VERBS_H

#include "link/link.h"

struct ol_device;

/* One finding of a survey: about a GID, or about a whole port or device that cannot be used. */
struct ol_hca_port_report {
	char device[64];
	int port;	  /* 0: the whole device */
	int gid_index;	  /* -1: the whole port */
	const char *kind; /* "InfiniBand", "RoCE v1", "RoCE v2", or empty */
	char gid[INET6_ADDRSTRLEN];
	uint16_t lid;
	unsigned mtu;	   /* bytes */
	unsigned gigabits; /* a second; 0: unknown */
	int numa_node;	   /* -1: unknown */
	char folder[256];  /* the device's, in sysfs */
	int error;	   /* 0 if it can be used, else a negative code */
	bool chosen;
	unsigned rail;		 /* if chosen */
	struct ol_reason reason; /* unless chosen: why not, and the remedy */
};

/*
 * The best port of each adapter that may be used, this process's own first. Those are `chosen` that
 * are as good as it, however far from the process.
 */
struct ol_adapters {
	struct ol_hca_port_report ports[16];
	unsigned count;
};

/*
 * Whether ol_devices_open would find a port; cheap, and starts no thread. -FI_ENODEV: the host has
 * no adapter. Any other code: it has one that cannot be used, or the settings name a wrong one.
 */
int ol_device_probe(const struct ol_settings *settings, struct ol_adapters *adapters,
		    struct ol_reason *reason);

/* Reports every device, port and GID. Returns what ol_device_probe would. */
int ol_device_survey(const struct ol_settings *settings,
		     void (*report)(void *context, const struct ol_hca_port_report *finding),
		     void *context, struct ol_reason *reason);

/* 0 if the registration cache can work in this process. Starts no thread. */
int ol_mr_cache_probe(struct ol_reason *reason);

/*
 * Opens a device for each of this process's rails, up to `most`, and leaves the other places as
 * they are. Only the first must open. Failures are as for ol_device_probe. No baton is needed from
 * here on.
 */
int ol_devices_open(const struct ol_settings *settings, struct ol_device **devices, unsigned most,
		    struct ol_reason *reason);
void ol_device_close(struct ol_device *device);

/* With the baton: whether it has been reset or removed. */
bool ol_device_has_failed(const struct ol_device *device);

/* Slow. A device to take the place of one that has failed; NULL until its port works again. */
struct ol_device *ol_device_reopen(const struct ol_settings *settings,
				   const struct ol_device *failed);

/* What the self-tests found, in words. */
struct ol_device_features {
	const char *name;
	const char *data_path;
	const char *windows;
};

struct ol_device_features ol_device_features(const struct ol_device *device);

/* A registration of exactly this range, outside the cache; NULL if it cannot be registered. */
struct ol_reg *ol_device_expose(struct ol_device *device, void *memory, size_t length,
				unsigned access);

/*
 * The same with on-demand paging, so that it follows the addresses to whatever is mapped there.
 * Slow, and only for a work item.
 */
struct ol_reg *ol_device_expose_on_demand(struct ol_device *device, void *memory, size_t length,
					  unsigned access);

/* Drops one of those, which ends all access through it; or one that was made with OL_REG_OWNED. */
void ol_device_withdraw(struct ol_device *device, struct ol_reg *reg);

/*
 * Opens `ud`, which carries first contact even where it may carry no data, and `rc` if the settings
 * allow it (otherwise NULL). Makes the port one of the host's rails. Close `rc` first.
 */
int ol_verbs_open(struct ol_link_host *host, struct ol_device *device, struct ol_link **ud,
		  struct ol_link **rc, struct ol_reason *reason);

#endif
