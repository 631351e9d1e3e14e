/* Which callers of fi_getinfo the provider answers. */
#ifndef OL_API_SELECTION_H
#define OL_API_SELECTION_H

#include <rdma/fabric.h>
#include <stdbool.h>

/* For a list of providers, as in FI_PROVIDER or prov_name. It may be NULL. */
bool ol_list_names_provider(const char *list);

/* Whether the user or the application has asked for onload. */
bool ol_provider_is_named(const struct fi_info *hints);

/*
 * Whether the caller is Open MPI's mtl, and its user has asked for scalable endpoints. It gives no
 * hint, and only looks at what the provider shows.
 */
bool ol_mtl_wants_contexts(const struct fi_info *hints);

/*
 * Whether MPICH's user has asked for its triggered broadcast. MPICH asks only for the capabilities
 * that it is shown without hints.
 */
bool ol_mpich_wants_triggers(void);

/* Whether the caller only lists what is installed, as fi_info does. */
bool ol_hints_only_list(const struct fi_info *hints);

#endif
