#include "link/verbs/grants.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "link/verbs/cache.h"

/* Mellanox's adapters give either of these. */
#define MELLANOX_OUI 0x02c9
#define MELLANOX_PCI 0x15b3
/* Before it, mlx5's driver writes past its send queue when a binding falls at the queue's end. */
#define MLX5_BINDS_SINCE 41

struct ol_window {
	struct ol_grant grant;
	struct ibv_mw *handle;
	struct ol_window *next;
	struct ol_window *next_shut;
};

unsigned ol_verbs_release_of(const char *path)
{
	static const char stem[] = "libibverbs.so.1.";
	const char *name = basename(path);
	const char *dot =
		strncmp(name, stem, strlen(stem)) ? NULL : strchr(name + strlen(stem), '.');

	return dot ? (unsigned)strtoul(dot + 1, NULL, 10) : 0;
}

static unsigned loaded_release;

static void find_release(void)
{
	char path[PATH_MAX];
	Dl_info library;

	if (dladdr((void *)ibv_wc_status_str, &library) && realpath(library.dli_fname, path))
		loaded_release = ol_verbs_release_of(path);
}

unsigned ol_verbs_release(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_release);
	return loaded_release;
}

bool ol_grants_work(const struct ibv_device_attr *device, unsigned release)
{
	if ((device->vendor_id == MELLANOX_OUI || device->vendor_id == MELLANOX_PCI) &&
	    release < MLX5_BINDS_SINCE)
		return false;
	return device->max_mw > 0 && (device->device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A |
								  IBV_DEVICE_MEM_WINDOW_TYPE_2B));
}

/* A system call under the baton, but only when more transfers are open than ever before. */
static bool add_window(struct ol_grants *grants, struct ibv_pd *pd)
{
	struct ol_window *window = malloc(sizeof(*window));
	struct ibv_mw *handle = window ? ibv_alloc_mw(pd, IBV_MW_TYPE_2) : NULL;

	if (!handle) {
		ol_fail_system(errno, "make a memory window, so a transfer is copied in pieces");
		free(window);
		return false;
	}
	*window = (struct ol_window){.handle = handle, .next = grants->all};
	grants->all = grants->shut = window;
	return true;
}

int ol_grants_open(struct ol_grants *grants, struct ol_queue *queue, const struct ol_pin *pin,
		   struct iovec memory, unsigned access, struct ol_grant **grant)
{
	if (!grants->shut && !add_window(grants, queue->pair->pd))
		return -FI_ENOMEM;
	struct ol_window *window = grants->shut;
	const struct ibv_mw_bind_info range = {
		.mr = ol_pin_region(pin),
		.addr = (uintptr_t)memory.iov_base,
		.length = memory.iov_len,
		.mw_access_flags = access & OL_PIN_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE
								: IBV_ACCESS_REMOTE_READ,
	};

	window->grant.key = ibv_inc_rkey(window->handle->rkey);
	const int error = ol_queue_bind(queue, window->handle, window->grant.key, &range);
	if (error)
		return error;
	grants->shut = window->next_shut;
	*grant = &window->grant;
	return 0;
}

int ol_grants_shut(struct ol_grants *grants, struct ol_queue *queue, struct ol_grant *grant,
		   struct ol_copy *notice)
{
	struct ol_window *window = ol_container_of(grant, struct ol_window, grant);
	const int error = ol_queue_invalidate(queue, grant->key, notice);

	if (error)
		return error;
	/* Not earlier: the driver reads the old key when the binding is posted, as it now is. */
	window->handle->rkey = grant->key;
	/* Its next binding follows on the same queue, so it need not wait. */
	window->next_shut = grants->shut;
	grants->shut = window;
	return 0;
}

void ol_grants_destroy(struct ol_grants *grants)
{
	while (grants->all) {
		struct ol_window *window = grants->all;
		const int error = ibv_dealloc_mw(window->handle);

		if (error)
			ol_fail_system(error, "destroy a memory window");
		grants->all = window->next;
		free(window);
	}
}
