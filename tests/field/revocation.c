/* A peer that uses the key of a transfer again, once that has completed. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "proto/rma/region.h"
#include "tests/field/field.h"

#undef ibv_reg_mr

#define ROUNDS 300	    /* more than a window has keys */
#define BY_RDMA (300 << 10) /* too long to be copied, even where no registration is kept */

static int (*driver_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static struct region last_copied; /* by the latest long RDMA read or write */
static atomic_uint requests, registrations;
static bool hides_windows;

static void *real(const char *name)
{
	return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), name);
}

static int watch_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	for (const struct ibv_send_wr *work = first; work; work = work->next, requests++)
		if ((work->opcode == IBV_WR_RDMA_READ || work->opcode == IBV_WR_RDMA_WRITE) &&
		    work->num_sge && work->sg_list->length > MEDIUM)
			last_copied = (struct region){.address = work->wr.rdma.remote_addr,
						      .key = ol_native_key(work->wr.rdma.rkey, 0)};
	return driver_post_send(pair, first, refused);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	const int error = ((__typeof__(ibv_query_device) *)real(__func__))(context, device_attr);

	if (context->ops.post_send != watch_send)
		driver_post_send = context->ops.post_send;
	context->ops.post_send = watch_send;
	if (hides_windows)
		device_attr->max_mw = 0;
	return error;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	registrations += length > MEDIUM;
	return ((__typeof__(ibv_reg_mr) *)real(__func__))(pd, addr, length, access);
}

/* The direct path would post past watch_send. */
static void use_the_driver(void)
{
	setenv("FI_ONLOAD_DIRECT", "no", 1);
}

/* The buffer holds pattern 1. Returns the error of the receiver's attempt to read it afterwards. */
static int read_after_send(const void *buffer)
{
	use_the_driver();
	PAIR(a, b);
	void *into = blank(BY_RDMA), *stolen = blank(SMALL);

	RECEIVE(b, into, BY_RDMA);
	SEND(a, b, (void *)buffer, BY_RDMA);
	DONE(b, RECEIVED);
	DONE(a, SENT);
	assert_pattern(into, BY_RDMA, 1);
	assert_int_equal(last_copied.address, (uintptr_t)buffer);
	READ(b, a, &last_copied, 0, stolen, SMALL);

	const int error = outcome(b, SENT).entry.err;
	if (error)
		assert_blank(stolen, SMALL);
	else
		assert_pattern(stolen, SMALL, 1);
	return error;
}

TEST(a_sent_buffer_cannot_be_read, RC_ONLY | ALONE)
{
	GIVES(read_after_send(patterned(BY_RDMA, 1)), FI_EACCES);
}

TEST(nor_one_in_read_only_memory, RC_ONLY | ALONE)
{
	void *buffer =
		mmap(NULL, BY_RDMA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	fill_pattern(buffer, BY_RDMA, 1);
	OK(mprotect(buffer, BY_RDMA, PROT_READ));
	GIVES(read_after_send(buffer), FI_EACCES);
}

TEST(nor_on_a_device_without_windows, RC_ONLY | ALONE)
{
	hides_windows = true;
	GIVES(read_after_send(patterned(BY_RDMA, 1)), FI_EACCES);
}

TEST(unless_the_setting_allows_it, RC_ONLY | ALONE)
{
	setenv("FI_ONLOAD_REVOKE_KEYS", "no", 1);
	OK(read_after_send(patterned(BY_RDMA, 1)));
}

TEST(a_filled_buffer_cannot_be_written, RC_ONLY | ALONE)
{
	use_the_driver();
	struct peer *a = PEER(), *b = PEER(.caller_keys = true);
	const struct region region =
		expose_memory(b, patterned(BY_RDMA, 1), BY_RDMA, REMOTE_ACCESS);
	void *into = blank(BY_RDMA);

	introduce(a, b);
	READ(a, b, &region, 0, into, BY_RDMA);
	DONE(a, SENT);
	assert_int_equal(last_copied.address, (uintptr_t)into);
	WRITE(b, a, &last_copied, 0, patterned(SMALL, 2), SMALL);
	FAILED(b, SENT, FI_EACCES);
	assert_pattern(into, BY_RDMA, 1);
}

TEST(a_reused_buffer_is_not_registered_again, RC_ONLY | ALONE)
{
	use_the_driver();
	PAIR(a, b);
	const size_t size = BY_RDMA;
	void *out = patterned(size, 1), *into = blank(size);

	for (unsigned round = 0; round <= ROUNDS; round++) {
		RECEIVE(b, into, size);
		SEND(a, b, out, size);
		DONE(b, RECEIVED);
		DONE(a, SENT);
		if (!round)
			requests = registrations = 0;
	}
	assert_pattern(into, size, 1);
	printf("# %.2f work requests a message\n", (double)requests / ROUNDS);
	assert_int_equal(registrations, 0);
	assert_in_range(requests, 4 * ROUNDS, 6 * ROUNDS - 1);
}
