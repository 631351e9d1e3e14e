/*
 * liblwrdma: RDMA for people who know sockets. See lwrdma(7).
 *
 * Every call that can fail returns a negative LWRDMA_E* code, which lwrdma_strerror() explains.
 * A handle is for one thread at a time; different handles may be used at once.
 */
#ifndef LWRDMA_H
#define LWRDMA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A listener or a connection. */
typedef struct lwrdma lwrdma;

/*
 * A buffer of the peer's, as lwrdma_lookup() found it. It is a plain value, and needs
 * no freeing.
 */
typedef struct lwrdma_region {
	uint64_t size;
	uint64_t opaque[4];
} lwrdma_region;

enum lwrdma_error {
	LWRDMA_EINVAL = -1,    /* a bad argument */
	LWRDMA_EHOST = -2,     /* the host is unknown or out of reach */
	LWRDMA_EREFUSED = -3,  /* nobody listens there, or the listener will not have us */
	LWRDMA_EINUSE = -4,    /* the port or the name is taken */
	LWRDMA_ETIMEDOUT = -5, /* the time ran out */
	LWRDMA_ECLOSED = -6,   /* the peer closed the connection */
	LWRDMA_EDEAD = -7,     /* the peer died, or the connection broke */
	LWRDMA_ENAME = -8,     /* nothing is exposed under that name */
	LWRDMA_ERANGE = -9,    /* the range lies outside the region */
	LWRDMA_EACCESS = -10,  /* the region is read-only, or was withdrawn */
	LWRDMA_ESIZE = -11,    /* the next message is larger than the buffer, and stays queued */
	LWRDMA_ELIMIT = -12,   /* too many names, or too many operations to wait for */
	LWRDMA_ESYSTEM = -13   /* the provider is missing, or a resource ran out */
};

#define LWRDMA_FOREVER (-1) /* a timeout; others are in milliseconds */
#define LWRDMA_READ_ONLY 1  /* a flag of lwrdma_expose() */
#define LWRDMA_NAME_MAX 63

/* Connections. A null host listens on every address, and port 0 picks a free port. */
int lwrdma_listen(const char *host, int port, lwrdma **listener);
int lwrdma_accept(lwrdma *listener, lwrdma **connection, int timeout);
int lwrdma_connect(const char *host, int port, lwrdma **connection, int timeout);
int lwrdma_port(const lwrdma *listener);
void lwrdma_close(lwrdma *handle);

/* Memory. What a listener exposes, all its clients can reach, even before they are accepted. */
int lwrdma_expose(lwrdma *handle, const char *name, void *buffer, size_t size, int flags);
int lwrdma_withdraw(lwrdma *handle, const char *name);
int lwrdma_lookup(lwrdma *connection, const char *name, lwrdma_region *region);

/* The peer's code takes no part in these. Each has taken effect when it returns. */
int lwrdma_put(lwrdma *connection, const lwrdma_region *region, uint64_t offset, const void *buffer,
	       size_t size);
int lwrdma_get(lwrdma *connection, const lwrdma_region *region, uint64_t offset, void *buffer,
	       size_t size);
int lwrdma_fetch_add(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
		     uint64_t addend, uint64_t *old);
int lwrdma_compare_swap(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
			uint64_t expected, uint64_t desired, uint64_t *old);

/* A put whose `value` comes out of the peer's lwrdma_await() once the data is in place. */
int lwrdma_put_notify(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
		      const void *buffer, size_t size, uint64_t value);
int lwrdma_await(lwrdma *connection, uint64_t *value, int timeout);

/* Messages arrive whole and in order. lwrdma_recv() returns the size. */
int lwrdma_send(lwrdma *connection, const void *buffer, size_t size);
int64_t lwrdma_recv(lwrdma *connection, void *buffer, size_t size, int timeout);

/* These start an operation and return its ticket. The buffer is in use until it has finished. */
int64_t lwrdma_iput(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
		    const void *buffer, size_t size);
int64_t lwrdma_iget(lwrdma *connection, const lwrdma_region *region, uint64_t offset, void *buffer,
		    size_t size);
int64_t lwrdma_isend(lwrdma *connection, const void *buffer, size_t size);
int64_t lwrdma_irecv(lwrdma *connection, void *buffer, size_t size);

/* Returns what the blocking form would have returned. */
int64_t lwrdma_wait(lwrdma *connection, int64_t ticket, int timeout);

/* Waits for every put, get and send, and returns the first error among them. */
int lwrdma_flush(lwrdma *connection, int timeout);

/* Bounds the calls that take no timeout. One that runs out breaks the connection. */
int lwrdma_set_timeout(lwrdma *connection, int timeout);

/* For poll(): readable when accept, recv, await or wait may have something to return. */
int lwrdma_fd(lwrdma *handle);

/* For this thread's latest failure, the text has the particulars. It lasts until the next call. */
const char *lwrdma_strerror(int64_t error);

#ifdef __cplusplus
}
#endif

#endif
