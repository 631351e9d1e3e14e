#include "link/verbs/mw.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "link/verbs/mr_cache.h"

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

static void make_window(struct ol_chore *chore)
{
	struct ol_window_maker *maker = ol_container_of(chore, struct ol_window_maker, chore);
	bool was_engine;

	ol_task_step_out(maker->task, &was_engine);
	struct ol_window *window = calloc(1, sizeof(*window));
	if (window)
		window->handle = ibv_alloc_mw(maker->pd, IBV_MW_TYPE_2);
	if (!window || !window->handle) {
		ol_fail_system(errno, "make a memory window, so a transfer is copied in pieces");
		free(window);
		window = NULL;
	}
	ol_task_step_in(maker->task, was_engine);
	/* A request that came meanwhile is for this window too. */
	ol_chore_cancel(chore);
	maker->made = window;
	maker->failed = !window;
}

void ol_window_maker_open(struct ol_window_maker *maker, struct ol_task *task, struct ibv_pd *pd)
{
	*maker = (struct ol_window_maker){.task = task, .pd = pd};
	ol_chore_init(&maker->chore, make_window);
}

void ol_window_maker_close(struct ol_window_maker *maker)
{
	ol_chore_cancel(&maker->chore);
	ol_grants_destroy(&(struct ol_grants){.all = maker->made});
}

/* Needed only when the queue pair has more transfers open than ever before. */
static int add_window(struct ol_grants *grants, struct ol_window_maker *maker)
{
	struct ol_window *window = maker->made;

	if (maker->failed) {
		maker->failed = false;
		return -FI_ENOMEM;
	}
	if (!window) {
		ol_task_defer(maker->task, &maker->chore);
		return -FI_EAGAIN;
	}
	maker->made = NULL;
	window->next = grants->all;
	grants->all = grants->shut = window;
	return 0;
}

int ol_grants_open(struct ol_grants *grants, struct ol_window_maker *maker, struct ol_queue *queue,
		   const struct ol_pin *pin, struct iovec memory, unsigned access,
		   struct ol_grant **grant)
{
	int error = grants->shut ? 0 : add_window(grants, maker);

	if (error)
		return error;
	struct ol_window *window = grants->shut;
	const struct ibv_mw_bind_info range = {
		.mr = ol_pin_region(pin),
		.addr = (uintptr_t)memory.iov_base,
		.length = memory.iov_len,
		.mw_access_flags = access & OL_PIN_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE
								: IBV_ACCESS_REMOTE_READ,
	};

	window->grant.key = ibv_inc_rkey(window->handle->rkey);
	error = ol_queue_bind(queue, window->handle, window->grant.key, &range);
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
