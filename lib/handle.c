/* The calls that take either kind of handle, and those that take a name. */
#include <string.h>

#include "listener.h"

static int check_name(const lwrdma *handle, const char *name)
{
	if (!handle)
		return lw_fail(LWRDMA_EINVAL, "the handle is null");
	if (!name || !*name || strnlen(name, LWRDMA_NAME_MAX + 1) > LWRDMA_NAME_MAX)
		return lw_fail(LWRDMA_EINVAL, "a name has from 1 to %d bytes", LWRDMA_NAME_MAX);
	return 0;
}

static struct lw_directory *directory_of(lwrdma *handle)
{
	return handle->is_listener ? &handle->site->shared : &lw_connection_of(handle)->directory;
}

int lwrdma_expose(lwrdma *handle, const char *name, void *buffer, size_t size, int flags)
{
	const int error = check_name(handle, name);

	if (error)
		return error;
	if (!buffer && size)
		return lw_fail(LWRDMA_EINVAL, "the buffer is null");
	if (flags & ~LWRDMA_READ_ONLY)
		return lw_fail(LWRDMA_EINVAL, "unknown flags %#x", flags & ~LWRDMA_READ_ONLY);
	return lw_directory_add(directory_of(handle), handle->site, name, buffer, size, flags);
}

int lwrdma_withdraw(lwrdma *handle, const char *name)
{
	const int error = check_name(handle, name);

	return error ? error : lw_directory_remove(directory_of(handle), name);
}

int lwrdma_lookup(lwrdma *connection, const char *name, lwrdma_region *region)
{
	struct lw_connection *const self = lw_connection_of(connection);
	const int error = self ? check_name(connection, name) : LWRDMA_EINVAL;

	if (error)
		return error;
	if (!region)
		return lw_fail(LWRDMA_EINVAL, "the place for the region is null");
	return lw_lookup(self, name, region);
}

int lwrdma_port(const lwrdma *listener)
{
	union lw_address address;

	if (!listener || !listener->is_listener ||
	    !lw_net_address(listener->socket, false, &address))
		return lw_fail(LWRDMA_EINVAL, "the handle is not a listener");
	return ntohs(*lw_address_port(&address));
}

int lwrdma_fd(lwrdma *handle)
{
	if (!handle)
		return lw_fail(LWRDMA_EINVAL, "the handle is null");
	return handle->is_listener ? lw_listener_descriptor(handle)
				   : lw_connection_descriptor(lw_connection_of(handle));
}

void lwrdma_close(lwrdma *handle)
{
	if (handle && handle->is_listener)
		lw_listener_destroy(handle);
	else if (handle)
		lw_connection_destroy(lw_connection_of(handle), true);
}
