/* A domain of the provider, shared by a listener and its connections, and the names in it. */
#ifndef LW_SITE_H
#define LW_SITE_H

#include <rdma/fi_domain.h>
#include <stdatomic.h>

#include "net.h"
#include "wire.h"

struct lw_site;

/* Names and their buffers. Peers look a name up by reading `listings`. */
struct lw_directory {
	struct lw_listings listings;
	struct fid_mr *regions[LW_NAMES_MAX]; /* NULL for an empty buffer */
	struct fid_mr *registration;	      /* of `listings` */
	struct lw_place place;
};

struct lw_site {
	atomic_uint references;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	bool virtual_addresses;
	_Atomic uint64_t next_key; /* never reused, so that a withdrawn region stays withdrawn */
	struct lw_directory shared;
};

/* The fi_info for an endpoint on the socket's own address, or anywhere if it has none. */
int lw_find_provider(int socket, struct fi_info **info);

int lw_site_open(int socket, struct lw_site **site);
struct lw_site *lw_site_hold(struct lw_site *site);
void lw_site_release(struct lw_site *site);

/* The directory starts out zeroed, and may be closed even if opening failed. */
int lw_directory_open(struct lw_directory *directory, struct lw_site *site);
void lw_directory_close(struct lw_directory *directory);

int lw_directory_add(struct lw_directory *directory, struct lw_site *site, const char *name,
		     void *buffer, size_t size, int flags);
int lw_directory_remove(struct lw_directory *directory, const char *name);
void lw_directory_clear(struct lw_directory *directory);

/* NULL if the name is not there. The listings may be a peer's. */
const struct lw_listing *lw_listings_find(const struct lw_listings *listings, const char *name);

/*
 * A value for FI_PROVIDER_PATH, from malloc: what libfabric searches now, and then `folder`. NULL
 * if nothing need change.
 */
char *lw_provider_path_with(const char *folder);

#endif
