/* Peers that are killed, cut off or paused. */
#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/field/field.h"

enum {
	PENDING = 6
};

/* An adapter would serve the provider's keys for a stopped process. */
#define SERVED .caller_keys = true

/* One of each kind of operation that needs the other side. */
static void post_pending(struct peer *a, const struct remote *b)
{
	const struct region *region = &b->region;
	uint64_t *words = blank(2 * sizeof(*words));

	POST(try_send(a->ep, b->address,
		      MESSAGE(blank(SMALL), SMALL, .flags = FI_DELIVERY_COMPLETE,
			      .context = context(0))));
	POST(fi_write(a->ep, blank(SMALL), SMALL, NULL, b->address, region->address, region->key,
		      context(1)));
	POST(fi_write(a->ep, blank(LARGE), LARGE, NULL, b->address, region->address, region->key,
		      context(2)));
	POST(fi_read(a->ep, blank(LARGE), LARGE, NULL, b->address, region->address, region->key,
		     context(3)));
	POST(fi_fetch_atomic(a->ep, words, 1, NULL, words + 1, NULL, b->address, region->address,
			     region->key, FI_UINT64, FI_SUM, context(4)));
	POST(fi_tsend(a->ep, blank(LARGE), LARGE, NULL, b->address, 1, context(5)));
}

static void assert_pending_lost(struct peer *a, const struct remote *b)
{
	for (int i = 0; i < PENDING; i++)
		HERE(assert_lost(a, context(i), b));
}

TEST(a_kill_fails_what_is_pending_and_nothing_else, ALONE)
{
	struct remote b = REMOTE(SERVED);
	struct peer *a = PEER(SERVED), *c = PEER(SERVED);

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	RECEIVE(a, .tag = 7);
	stop_remote(&b);
	post_pending(a, &b);
	kill_remote(&b);
	assert_pending_lost(a, &b);
	post_pending(a, &b);
	assert_pending_lost(a, &b);
	SEND(c, a, .tag = 7);
	DONE(c, SENT);
	DONE(a, RECEIVED);
	HERE(exchange(a, c, LARGE));
}

static void receive_large(struct peer *peer, fi_addr_t parent, size_t tag)
{
	RECEIVE(peer, blank(LARGE), LARGE, .tag = tag);
	DONE(peer, RECEIVED);
}

static void assert_pending_done(struct peer *a, const struct remote *b)
{
	ORDER(b, receive_large, 1);
	for (int i = 0; i < PENDING; i++)
		DONE(a, context(i));
}

TEST(a_pause_is_not_death, ALONE)
{
	struct remote b = REMOTE(SERVED);
	struct peer *a = PEER(SERVED);

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	post_pending(a, &b);
	idle(600);
	OK(kill(b.child.pid, SIGCONT));
	assert_pending_done(a, &b);
	finish_remote(&b);
}

/* Makes this process's own UDP sockets drop all that arrives, or stop doing so. */
static void set_deaf(struct peer *peer, fi_addr_t parent, size_t deaf)
{
	const struct sock_fprog drop = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
	unsigned found = 0;

	for (int fd = 0; fd < 256; fd++) {
		int protocol;

		if (!getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol,
				&(socklen_t){sizeof(protocol)}) &&
		    protocol == IPPROTO_UDP)
			found += !setsockopt(fd, SOL_SOCKET,
					     deaf ? SO_ATTACH_FILTER : SO_DETACH_FILTER, &drop,
					     sizeof(drop));
	}
	assert_int_not_equal(found, 0);
}

TEST(a_peer_that_is_cut_off_times_out_and_may_return, ALONE | ENGINE | NATIVE | NOT_SHM)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "2", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	ORDER(&b, set_deaf, true);
	set_deaf(a, b.address, true);
	post_pending(a, &b);
	assert_pending_lost(a, &b);
	assert_true(was_said("FI_ONLOAD_PEER_TIMEOUT"));
	ORDER(&b, set_deaf, false);
	set_deaf(a, b.address, false);
	ECHO(a, &b, LARGE);
	finish_remote(&b);
}

TEST(a_peer_that_only_listens_is_not_silent, ALONE | ENGINE | PACKETS)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "2", 1);
	/* As on a long path, some frame is always unacknowledged. */
	setenv("FI_ONLOAD_PIPELINE", "ordered,fault(delay=100%,hold=50ms)", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	for (const uint64_t end = now_ms() + 2800; now_ms() < end; pause_us(10000)) {
		POST(fi_tinject(a->ep, NULL, 0, b.address, 1));
		progress();
	}
	ECHO(a, &b, SMALL);
	assert_false(was_said("no answer"));
	finish_remote(&b);
}

static void stream_for_ever(struct peer *peer, fi_addr_t parent, size_t size)
{
	const struct message message = {patterned(size, 3), size};

	for (;;) {
		POST(try_send(peer->ep, parent, &message));
		DONE(peer, SENT);
	}
}

TEST(a_kill_in_mid_stream_delivers_nothing_damaged, ALONE)
{
	static const size_t sizes[] = {SMALL, MEDIUM, LARGE, HUGE};
	struct remote senders[COUNT(sizes)];

	for (size_t i = 0; i < COUNT(sizes); i++)
		senders[i] = REMOTE();
	PAIR(a, c);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		const struct message message = {blank(sizes[i]), sizes[i]};

		introduce_remote(a, &senders[i]);
		begin_order(&senders[i], stream_for_ever, sizes[i]);
		for (int round = 0;; round++) {
			memset(message.data, 0, message.size);
			POST(try_receive(a->ep, senders[i].address, &message));
			if (round == 3)
				kill_remote(&senders[i]);
			if (round >= 3)
				OK(fi_cancel(&a->ep->fid, RECEIVED));
			if (HERE(outcome(a, RECEIVED)).entry.err) {
				assert_true(round >= 3);
				break;
			}
			assert_pattern(message.data, message.size, 3);
		}
		HERE(exchange(c, a, sizes[i]));
	}
}
