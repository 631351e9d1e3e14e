/* The table of links, and opening those that an endpoint is to have. */
#ifndef OL_LINK_LINKS_H
#define OL_LINK_LINKS_H

#include "link/verbs/verbs.h"

/* What the links need from outside the endpoint. */
struct ol_link_resources {
	const union ol_sockaddr *address; /* AF_UNSPEC if the host has no IP address */
	struct ol_device *const *devices; /* one for each rail; NULL where there is none */
};

/* By kind and rail; NULL where the endpoint goes without. */
struct ol_links {
	struct ol_link *of[OL_LINK_KINDS][OL_RAILS_MAX];
};

/*
 * A link that the user has asked for must open on its first rail; of the default list, any one will
 * do. Close them after a failure too.
 */
int ol_links_open(struct ol_link_host *host, const struct ol_link_resources *resources,
		  struct ol_links *links);
void ol_links_close(struct ol_links *links);

void ol_links_close_local(struct ol_link_host *host, struct ol_links *links);

/* These two replace a rail's device. The links that are closed have no channel left. */
void ol_links_close_device(struct ol_links *links, unsigned rail);
void ol_links_open_device(struct ol_link_host *host, struct ol_device *device, unsigned rail,
			  struct ol_links *links);

const struct ol_link_attr *ol_link_attr_of(enum ol_link_kind kind);

/* Whether the settings allow a link that uses an RDMA device. */
bool ol_links_want_device(const struct ol_settings *settings);

/* Whether the settings make it an error to have no such device. */
bool ol_links_need_device(const struct ol_settings *settings);

/* 0 if an endpoint would have one under these settings. */
int ol_links_probe_device(const struct ol_settings *settings, struct ol_adapters *adapters,
			  struct ol_reason *reason);

#endif
