/*
 * Preloaded, this counts what any provider asks of an adapter, and prints the totals at exit.
 * The difference between two runs of different lengths gives the cost of a message.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdio.h>

#undef ibv_reg_mr

static struct ibv_context_ops driver;
static atomic_ulong requests, doorbells, receive_posts, completions, registrations;

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	doorbells++;
	for (const struct ibv_send_wr *request = first; request; request = request->next)
		requests++;
	return driver.post_send(pair, first, refused);
}

static int post_recv(struct ibv_qp *pair, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
	receive_posts++;
	return driver.post_recv(pair, first, refused);
}

static int post_srq_recv(struct ibv_srq *queue, struct ibv_recv_wr *first,
			 struct ibv_recv_wr **refused)
{
	receive_posts++;
	return driver.post_srq_recv(queue, first, refused);
}

static int poll_cq(struct ibv_cq *queue, int capacity, struct ibv_wc *entries)
{
	const int count = driver.poll_cq(queue, capacity, entries);

	if (count > 0)
		completions += (unsigned)count;
	return count;
}

/* The library may be loaded later, and privately, so RTLD_NEXT would miss it. */
static void *real(const char *name)
{
	return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), name);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	__typeof__(ibv_open_device) *open_device = real(__func__);
	struct ibv_context *context = open_device(device);

	if (context) {
		driver = context->ops;
		context->ops.post_send = post_send;
		context->ops.post_recv = post_recv;
		context->ops.post_srq_recv = post_srq_recv;
		context->ops.poll_cq = poll_cq;
	}
	return context;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	__typeof__(ibv_reg_mr_iova2) *reg_mr = real(__func__);

	registrations++;
	return reg_mr(pd, addr, length, iova, access);
}

__attribute__((destructor)) static void report(void)
{
	if (doorbells + completions)
		fprintf(stderr,
			"tally: %lu requests %lu doorbells %lu receive-posts %lu completions %lu "
			"registrations\n",
			requests, doorbells, receive_posts, completions, registrations);
}
