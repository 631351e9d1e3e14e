/* A stream that fills a buffer while the engine is reading the same bytes from their sender. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/field/field.h"

enum {
	STREAMED = 16577 /* a frame and a few bytes, whose stores TSan can see */
};

/* Relaxed, so that ThreadSanitizer takes no order from them. */
static void *_Atomic held_buffer;
static atomic_bool holding;
static _Thread_local bool is_caller;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
/* Takes libc's place. The engine's read into the held buffer stalls, and TSan sees it end. */
__attribute__((visibility("default"))) ssize_t
process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
		 const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	void *buffer = local[local_count - 1].iov_base;

	if (!is_caller && buffer &&
	    buffer == atomic_load_explicit(&held_buffer, memory_order_relaxed)) {
		atomic_store_explicit(&holding, true, memory_order_relaxed);
		while (atomic_load_explicit(&held_buffer, memory_order_relaxed))
			pause_us(100);
		memcpy(buffer, remote[remote_count - 1].iov_base, STREAMED);
	}
	return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

__attribute__((no_sanitize("thread"))) static bool is_filled(const volatile char *into)
{
	return into[STREAMED - 1];
}

struct receive {
	struct peer *peer;
	void *into;
	ssize_t result;
};

/* In a new thread, since one that has found its core crowded asks for no stream. */
static void *receive_and_poll(void *argument)
{
	struct receive *receive = argument;

	is_caller = true;
	receive->result = fi_trecv(receive->peer->ep, receive->into, STREAMED, NULL, FI_ADDR_UNSPEC,
				   0, 0, RECEIVED);
	fi_cq_read(receive->peer->cq, NULL, 0);
	return NULL;
}

/* False if the engine took the message on before the caller could ask for a stream, or never. */
static bool overtake(struct peer *a, struct peer *b, void *out, void *into)
{
	struct receive receive = {.peer = b, .into = into};
	bool overtaken = false;
	pthread_t thread;

	SEND(a, b, out, STREAMED);
	ARRIVE(a, b);
	atomic_store_explicit(&holding, false, memory_order_relaxed);
	atomic_store_explicit(&held_buffer, memset(into, 0, STREAMED), memory_order_relaxed);
	OK(pthread_create(&thread, NULL, receive_and_poll, &receive));
	OK(pthread_join(thread, NULL));
	OK(receive.result);
	while (!atomic_load_explicit(&holding, memory_order_relaxed) && !is_filled(into))
		pause_us(100);
	for (int i = 0; i < 100 && atomic_load_explicit(&holding, memory_order_relaxed); i++) {
		fi_cq_read(a->cq, NULL, 0);
		assert_code(fi_cq_read(b->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
		overtaken = is_filled(into);
	}
	atomic_store_explicit(&held_buffer, NULL, memory_order_relaxed);
	DONE(b, RECEIVED);
	DONE(a, SENT);
	assert_memory_equal(into, out, STREAMED);
	return overtaken;
}

TEST(a_receive_waits_for_a_read_that_its_stream_overtook, ALONE | ENGINE | NOT_VERBS | NOT_IP)
{
	void *out = memset(blank(STREAMED), 1, STREAMED), *into = blank(STREAMED);

	is_caller = true;
	/* Each try has a new pair: once its ring is polled, a peer gets this size eagerly. */
	for (bool overtaken = false; !overtaken;) {
		PAIR(a, b);

		overtaken = HERE(overtake(a, b, out, into));
		close_peer(a);
		close_peer(b);
	}
}
