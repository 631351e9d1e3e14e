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

struct ol_mw_entry {
	struct ol_mw mw;
	struct ibv_mw *handle;
	struct ol_mw_entry *next;
	struct ol_mw_entry *next_shut;
	struct ol_list open;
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

bool ol_is_mellanox(const struct ibv_device_attr *device)
{
	return device->vendor_id == MELLANOX_OUI || device->vendor_id == MELLANOX_PCI;
}

bool ol_mw_is_offered(const struct ibv_device_attr *device, unsigned release)
{
	if (ol_is_mellanox(device) && release < MLX5_BINDS_SINCE)
		return false;
	return device->max_mw > 0 && (device->device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A |
								  IBV_DEVICE_MEM_WINDOW_TYPE_2B));
}

static void make_window(struct ol_work_item *work_item)
{
	struct ol_mw_maker *maker = ol_container_of(work_item, struct ol_mw_maker, work_item);
	bool was_engine;

	ol_progress_unlock(maker->progress, &was_engine);
	struct ol_mw_entry *window = calloc(1, sizeof(*window));
	if (window)
		window->handle = ibv_alloc_mw(maker->pd, IBV_MW_TYPE_2);
	if (!window || !window->handle) {
		ol_fail_system(errno, "make a memory window, so a transfer is copied in pieces");
		free(window);
		window = NULL;
	}
	ol_progress_relock(maker->progress, was_engine);
	/* A request that came meanwhile is for this window too. */
	ol_work_item_cancel(work_item);
	maker->made = window;
	maker->failed = !window;
}

void ol_mw_maker_open(struct ol_mw_maker *maker, struct ol_progress *progress, struct ibv_pd *pd)
{
	*maker = (struct ol_mw_maker){.progress = progress, .pd = pd};
	ol_work_item_init(&maker->work_item, make_window);
}

void ol_mw_maker_close(struct ol_mw_maker *maker)
{
	ol_work_item_cancel(&maker->work_item);
	ol_mw_pool_destroy(&(struct ol_mw_pool){.all = maker->made});
}

void ol_mw_pool_init(struct ol_mw_pool *mws)
{
	ol_list_init(&mws->open);
}

/* Needed only when the queue pair has more transfers open than ever before. */
static int add_window(struct ol_mw_pool *mws, struct ol_mw_maker *maker)
{
	struct ol_mw_entry *window = maker->made;

	if (maker->failed) {
		maker->failed = false;
		return -FI_ENOMEM;
	}
	if (!window) {
		ol_progress_defer(maker->progress, &maker->work_item);
		return -FI_EAGAIN;
	}
	maker->made = NULL;
	window->next = mws->all;
	mws->all = mws->shut = window;
	return 0;
}

int ol_mw_bind(struct ol_mw_pool *mws, struct ol_mw_maker *maker, struct ol_sq *sq,
	       const struct ol_reg *reg, struct iovec memory, unsigned access, struct ol_mw **mw)
{
	int error = mws->shut ? 0 : add_window(mws, maker);

	if (error)
		return error;
	struct ol_mw_entry *window = mws->shut;
	const struct ibv_mw_bind_info range = {
		.mr = ol_reg_mr(reg),
		.addr = (uintptr_t)memory.iov_base,
		.length = memory.iov_len,
		.mw_access_flags = access & OL_REG_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE
								: IBV_ACCESS_REMOTE_READ,
	};

	window->mw = (struct ol_mw){.key = ibv_inc_rkey(window->handle->rkey)};
	error = ol_sq_bind(sq, window->handle, window->mw.key, &range);
	if (error)
		return error;
	mws->shut = window->next_shut;
	ol_list_append(&mws->open, &window->open);
	*mw = &window->mw;
	return 0;
}

void ol_mw_release(struct ol_mw_pool *mws, struct ol_mw *mw)
{
	struct ol_mw_entry *window = ol_container_of(mw, struct ol_mw_entry, mw);

	/* Not earlier: the driver reads the old key when the binding is posted, as it now is. */
	window->handle->rkey = mw->key;
	ol_list_remove(&window->open);
	window->next_shut = mws->shut;
	mws->shut = window;
}

int ol_mw_invalidate(struct ol_mw_pool *mws, struct ol_sq *sq, struct ol_mw *mw,
		     struct ol_rdma_req *notice)
{
	const int error = ol_sq_invalidate(sq, mw->key, notice);

	/* Its next binding follows on the same queue, so it need not wait. */
	if (!error)
		ol_mw_release(mws, mw);
	return error;
}

/* Transfers mostly end in the order in which they began, so the search is short. */
void ol_mw_note_invalidated(struct ol_mw_pool *mws, uint32_t key)
{
	ol_list_for_each(node, &mws->open) {
		struct ol_mw_entry *window = ol_container_of(node, struct ol_mw_entry, open);

		if (window->mw.key == key) {
			window->mw.invalidated = true;
			ol_list_remove(node);
			return;
		}
	}
}

void ol_mw_pool_destroy(struct ol_mw_pool *mws)
{
	while (mws->all) {
		struct ol_mw_entry *window = mws->all;
		const int error = ibv_dealloc_mw(window->handle);

		if (error)
			ol_fail_system(error, "destroy a memory window");
		mws->all = window->next;
		free(window);
	}
}
