/* The client's side of the handshake. */
#include <unistd.h>

#include "connection.h"

static int read_record(int socket, void *record, size_t size, uint64_t deadline)
{
	for (size_t filled = 0; filled < size;) {
		if (!lw_ready_by(socket, POLLIN, deadline))
			return lw_fail(LWRDMA_ETIMEDOUT, "the listener does not answer");
		if (!lw_net_read_some(socket, record, size, &filled))
			return lw_fail(
				LWRDMA_EREFUSED,
				"the listener hung up: it has closed, or is of another kind");
	}
	return 0;
}

/* Makes first contact through the provider, and shows the server that it worked. */
static int prove(struct lw_connection *connection, uint64_t deadline)
{
	const uint64_t now = ol_now();
	uint64_t proof;

	if (deadline != OL_NEVER)
		connection->timeout = (int)((ol_max(deadline, now) - now) / OL_MS) | 1;
	const int error = lw_read(connection, connection->peer_directories[LW_DIRECTORY_OWN],
				  &proof, sizeof(proof));

	connection->timeout = LWRDMA_FOREVER;
	if (error) {
		const int reported = error == LWRDMA_ETIMEDOUT ? error : LWRDMA_EREFUSED;

		return lw_fail(reported,
			       "the listener answers, but not through the provider; check "
			       "FI_ONLOAD_JOB_KEY, FI_ONLOAD_LINKS and the firewall");
	}
	/* If this fails, so does the reading of the welcome. */
	lw_net_write(connection->handle.socket, &proof, sizeof(proof));
	return 0;
}

static int fail_as_refused(int cause)
{
	if (cause == EMFILE)
		return lw_fail(LWRDMA_EREFUSED,
			       "the server has too few descriptors left; raise its `ulimit -n`");
	if (cause == EUSERS)
		return lw_fail(LWRDMA_EREFUSED,
			       "too many clients wait for the server to accept them");
	return lw_fail(LWRDMA_EREFUSED, "the server cannot take a client: %s", fi_strerror(cause));
}

static int shake_hands(struct lw_connection *connection, uint64_t deadline)
{
	const int socket = connection->handle.socket;
	struct lw_hello hello;
	uint8_t welcome;
	int error = lw_connection_open(connection);

	if (error || (error = lw_connection_say_hello(connection)) ||
	    (error = read_record(socket, &hello, sizeof(hello), deadline)))
		return error;
	if (!lw_hello_is_valid(&hello))
		return lw_fail(LWRDMA_EREFUSED,
			       "what listens there is not this version of liblwrdma");
	if (hello.refusal)
		return fail_as_refused(hello.refusal);
	if ((error = lw_connection_meet(connection, &hello)) ||
	    (error = prove(connection, deadline)))
		return error;
	return read_record(socket, &welcome, sizeof(welcome), deadline);
}

int lwrdma_connect(const char *host, int port, lwrdma **connection, int timeout)
{
	const uint64_t deadline = lw_deadline(timeout);
	struct lw_site *site;

	if (!host || !connection)
		return lw_fail(LWRDMA_EINVAL, "the host or the place for the connection is null");
	*connection = NULL;
	const int socket = lw_net_connect(host, port, deadline);

	if (socket < 0)
		return socket;
	int error = lw_site_open(socket, &site);

	if (error) {
		close(socket);
		return error;
	}
	struct lw_connection *const self = lw_connection_create(site, socket);

	lw_site_release(site);
	if (!self)
		return LWRDMA_ESYSTEM;
	error = shake_hands(self, deadline);
	if (error)
		lw_connection_destroy(self, false);
	else
		*connection = &self->handle;
	return error;
}
