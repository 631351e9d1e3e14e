/* The shm link: peers of the same user, in the same network namespace of the same host. */
#ifndef OL_LINK_SHM_SHM_H
#define OL_LINK_SHM_SHM_H

#include "link/link.h"

/* The name's ip and port must be set. */
int ol_shm_open(struct ol_link_host *host, struct ol_link **opened);

#endif
