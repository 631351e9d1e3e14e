/* Connected endpoints. Each call uses the domain and the queues of `owner`, and gives up if it
 * fails. */
#ifndef BENCH_CONNECT_H
#define BENCH_CONNECT_H

#include "endpoint.h"

struct fid_pep *listen_for_clients(const struct endpoint *owner);

/* Both return once the connection stands. */
struct fid_ep *accept_client(const struct endpoint *owner);
struct fid_ep *connect_to(const struct endpoint *owner, const void *address);

#endif
