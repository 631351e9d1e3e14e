/* Descriptors and memory that run out, at each point from fi_getinfo to the first message. */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "tests/field/field.h"

struct client {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

static bool open_client(struct client *client, const struct fi_info *hints)
{
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};

	return !fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &client->info) &&
	       !fi_fabric(client->info->fabric_attr, &client->fabric, NULL) &&
	       !fi_domain(client->fabric, client->info, &client->domain, NULL) &&
	       !fi_av_open(client->domain, &(struct fi_av_attr){0}, &client->av, NULL) &&
	       !fi_cq_open(client->domain, &cq, &client->cq, NULL) &&
	       !fi_endpoint(client->domain, client->info, &client->ep, NULL) &&
	       !fi_ep_bind(client->ep, &client->av->fid, 0) &&
	       !fi_ep_bind(client->ep, &client->cq->fid, FI_TRANSMIT | FI_RECV) &&
	       !fi_enable(client->ep);
}

/* False if a step reported an error. All that was opened is closed. */
static bool try_request(const struct remote *server)
{
	struct fi_info *hints = make_hints(&(struct options){0});
	struct client client = {0};
	fi_addr_t address;
	const bool served = HERE(open_client(&client, hints)) &&
			    fi_av_insert(client.av, server->name, 1, &address, 0, NULL) == 1 &&
			    !try_send(client.ep, address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)) &&
			    !HERE(next_in(client.cq)).entry.err;
	void *const objects[] = {client.ep, client.cq, client.av, client.domain, client.fabric};

	FOR_EACH(object, objects)
	if (*object)
		OK(fi_close(*object));
	fi_freeinfo(client.info);
	fi_freeinfo(hints);
	return served;
}

/* Returns how many descriptors are open while the provider is not in use. */
static size_t warm_up(struct remote *server)
{
	struct peer *a = PEER();

	introduce_remote(a, server);
	ECHO(a, server, SMALL);
	close_peer(a);
	return count_entries("/proc/self/fd");
}

static void limit_descriptors(size_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

/* UBSan needs descriptors of its own. */
TEST(each_descriptor_may_be_the_last, ALONE | NATIVE | HEAVY)
{
	struct remote server = REMOTE();
	const size_t at_rest = warm_up(&server);
	size_t limit = at_rest;

	for (bool served = false; !served; limit++) {
		forget_messages();
		limit_descriptors(limit);
		served = try_request(&server);
		limit_descriptors(at_rest + 100);
		assert_true(served || was_said("ulimit -n"));
		assert_int_equal(count_entries("/proc/self/fd"), at_rest);
	}
	assert_true(limit > at_rest + 3);
	finish_remote(&server);
}

#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZER_ALLOCATES
#endif
#endif

#if !defined(SANITIZER_ALLOCATES) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

/* The provider's allocations until one fails; 0: none will. */
static atomic_int countdown;

static bool must_fail(const void *caller)
{
	Dl_info place;

	if (countdown <= 0 || !dladdr(caller, &place) || !strstr(place.dli_fname, "libonload-fi") ||
	    --countdown)
		return false;
	errno = ENOMEM;
	return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

#define UNLESS_FAILING(call) (must_fail(__builtin_return_address(0)) ? NULL : (call))

void *malloc(size_t size)
{
	return UNLESS_FAILING(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	return UNLESS_FAILING(__libc_calloc(count, size));
}

void *realloc(void *old, size_t size)
{
	return UNLESS_FAILING(__libc_realloc(old, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return UNLESS_FAILING(__libc_memalign(alignment, size));
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

TEST(each_allocation_may_fail, ALONE | NATIVE | HEAVY)
{
	struct remote server = REMOTE();
	const size_t at_rest = warm_up(&server);
	int turn = 0;

	do {
		countdown = ++turn;
		assert_true(try_request(&server) || (countdown <= 0 && was_said("memory")));
		assert_int_equal(count_entries("/proc/self/fd"), at_rest);
	} while (countdown <= 0);
	countdown = 0;
	assert_true(turn > 10);
	finish_remote(&server);
}

#endif
