/* Peers that are killed, cut off or paused. */
#include <netinet/in.h>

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
	/* Apart from the rest, since nothing orders them. */
	POST(fi_write(a->ep, blank(LARGE), LARGE, NULL, b->address, region->address + LARGE,
		      region->key, context(2)));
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
	const uint64_t start = now_ms();

	kill_remote(&b);
	assert_pending_lost(a, &b);
	/* Far below the timeout, which a death must not have to wait for on this link. */
	assert_true(report_time("a kill was noticed", start) < 20000 ||
		    configuration.link != FI_ONLOAD_LINK_SHM);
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

/* Over shm and rc, and without an engine, silence does not count at all. */
TEST(a_pause_is_not_death, ALONE)
{
	const bool silence_counts =
		configuration.engine && !(PACKETS & (NOT_SHM << configuration.link));
	struct remote b = REMOTE(SERVED);

	setenv("FI_ONLOAD_PEER_TIMEOUT", silence_counts ? "30" : "1", 1);
	struct peer *a = PEER(SERVED);

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	post_pending(a, &b);
	POST(try_receive(a->ep, b.address, MESSAGE(.tag = 2)));
	idle(at_full_scale() ? 25000 : 1400);
	OK(kill(b.child.pid, SIGCONT));
	assert_pending_done(a, &b);
	ORDER(&b, send_tag, 2);
	DONE(a, RECEIVED);
	finish_remote(&b);
}

/* A pile of them would finish off a peer that is silent because it is overwhelmed. */
TEST(a_silent_peer_is_pinged_once, ALONE | ENGINE | PACKETS)
{
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	POST(try_send(a->ep, b.address, MESSAGE(.tag = 1, .flags = FI_DELIVERY_COMPLETE)));
	const uint64_t before = control_frames(a);

	idle(3000);
	OK(kill(b.child.pid, SIGCONT));
	DONE(a, SENT);
	ECHO(a, &b, SMALL);
	/* The send's answer, the ping's, and what the peer's own watch may ask. */
	assert_in_range(control_frames(a) - before, 1, 7);
	finish_remote(&b);
}

TEST(a_stopped_peer_is_waited_for_past_the_timeout, ALONE | ENGINE | NOT_VERBS | NOT_SHM)
{
	const char *links = configuration.link == FI_ONLOAD_LINK_UDP ? "udp,tcp" : "tcp";

	setenv("FI_ONLOAD_PEER_TIMEOUT", "1", 1);
	struct remote b = REMOTE(.links = links), stranger = REMOTE(.links = links);
	struct peer *a = PEER(.links = links);

	introduce_remote(a, &b);
	introduce_remote(a, &stranger);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	stop_remote(&stranger);
	POST(try_send(a->ep, b.address, MESSAGE(.tag = 7, .flags = FI_DELIVERY_COMPLETE)));
	POST(fi_tsend(a->ep, blank(LARGE), LARGE, NULL, stranger.address, 7, context(1)));
	idle(3000);
	assert_no_completion(a);
	assert_true(was_said("its host answers"));
	kill(b.child.pid, SIGCONT);
	DONE(a, SENT);
	kill_remote(&stranger);
	HERE(assert_lost(a, context(1), &stranger));
	ECHO(a, &b, LARGE);
	finish_remote(&b);
}

TEST(another_service_at_a_socket_address_is_not,
     ALONE | ENGINE | NOT_VERBS | NOT_SHM | NOT_UDP | SILENT)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	const int service = socket(AF_INET, SOCK_STREAM, 0);

	OK(bind(service, (void *)&address, sizeof(address)));
	OK(getsockname(service, (void *)&address, &(socklen_t){sizeof(address)}));
	OK(listen(service, 8));
	setenv("FI_ONLOAD_PEER_TIMEOUT", "1", 1);
	struct peer *a = PEER(.addr_format = FI_SOCKADDR_IN, .links = "tcp");

	POST(try_send(a->ep, insert_name(a->av, &address), MESSAGE(.tag = 0)));
	assert_int_not_equal(HERE(outcome(a, SENT)).entry.err, 0);
	close(service);
}

/* Without the tcp link, nothing shows that a stopped peer's host answers. */
TEST(a_silent_peer_gets_the_whole_timeout, ALONE | ENGINE | PACKETS | NOT_TCP)
{
	const uint64_t timeout = at_full_scale() ? 30000 : 4000;
	struct remote b = REMOTE(SERVED);

	setenv("FI_ONLOAD_PEER_TIMEOUT", at_full_scale() ? "30" : "4", 1);
	struct peer *a = PEER(SERVED);

	introduce_remote(a, &b);
	ECHO(a, &b, LARGE);
	const uint64_t start = now_ms();

	ECHO(a, &b, SMALL);
	stop_remote(&b);
	post_pending(a, &b);
	assert_pending_lost(a, &b);
	assert_true(report_time("a stopped peer was given up", start) >= timeout);
	kill_remote(&b);
}

TEST(a_caller_that_rarely_polls_still_times_peers_out, ALONE | ENGINE | UDP_ONLY)
{
	struct remote b = REMOTE(), stranger = REMOTE();
	struct completion next;
	unsigned lost = 0;

	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	setenv("FI_ONLOAD_PROGRESS", "caller", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	introduce_remote(a, &stranger);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	stop_remote(&stranger);
	POST(try_send(a->ep, b.address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
	POST(try_send(a->ep, stranger.address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
	for (unsigned polls = 1; lost < 2; polls++) {
		assert_true(polls < 30);
		pause_us(1000000);
		for (; read_completion(a->cq, &next); lost++)
			assert_true(next.entry.err == FI_ETIMEDOUT && polls >= 3);
	}
	kill_remote(&b);
	kill_remote(&stranger);
}

/* Each poll acts on one CM message, so their answers wait for longer than the timeout. */
TEST(but_not_those_whose_answers_it_has_yet_to_read, ALONE | ENGINE | NOT_VERBS | NOT_SHM | HEAVY)
{
	struct peer *others[16];

	for (size_t i = 0; i < COUNT(others); i++)
		others[i] = PEER();
	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	setenv("FI_ONLOAD_PROGRESS", "caller", 1);
	struct peer *a = PEER();

	for (size_t i = 0; i < COUNT(others); i++)
		POST(try_send(a->ep, insert_endpoint(a->av, others[i]->ep),
			      MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
	for (int polls = 0; polls < 8; polls++) {
		pause_us(1000000);
		fi_cq_read(a->cq, NULL, 0);
	}
	for (size_t i = 0; i < COUNT(others); i++)
		DONE(a, SENT);
}

TEST(each_cancelled_send_to_a_stopped_peer_ends_once, ALONE)
{
	struct remote b = REMOTE(), stranger = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	introduce_remote(a, &stranger);
	ECHO(a, &b, SMALL);
	stop_remote(&b);
	stop_remote(&stranger);

	/* One that has not begun ends at once; one that has, when the peer has taken it. */
	POST(try_send(a->ep, stranger.address, MESSAGE(.tag = 1)));
	OK(fi_cancel(&a->ep->fid, SENT));
	FAILED(a, SENT, FI_ECANCELED);
	POST(fi_tsend(a->ep, blank(LARGE), LARGE, NULL, b.address, 1, SENT));
	OK(fi_cancel(&a->ep->fid, SENT));
	OK(kill(b.child.pid, SIGCONT));
	ORDER(&b, receive_large, 1);
	DONE(a, SENT);
	OK(fi_cancel(&a->ep->fid, SENT));
	kill_remote(&stranger);
	finish_remote(&b);
}

TEST(a_peer_that_is_cut_off_times_out_and_may_return, ALONE | ENGINE | NOT_VERBS | NOT_SHM)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	idle(50); /* for the last acknowledgement */
	ORDER(&b, set_deaf, true);
	set_deaf(a, b.address, true);
	post_pending(a, &b);
	assert_pending_lost(a, &b);
	assert_true(was_said("FI_ONLOAD_PEER_TIMEOUT"));
	ORDER(&b, set_deaf, false);
	set_deaf(a, b.address, false);
	reinsert(a, &b);
	ECHO(a, &b, LARGE);
	finish_remote(&b);
}

TEST(a_peer_that_only_listens_is_not_silent, ALONE | ENGINE | PACKETS)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	/* As on a long path, some frame is always unacknowledged. */
	setenv("FI_ONLOAD_PIPELINE", "ordered,fault(delay=100%,hold=50ms)", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	for (const uint64_t end = now_ms() + 5000; now_ms() < end; pause_us(10000)) {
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

/* Nothing resends a datagram endpoint's pings. */
TEST(lost_pings_do_not_condemn_a_datagram_peer, ALONE | ENGINE | PACKETS | NOT_IP)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	setenv("FI_ONLOAD_PIPELINE", "datagram, fault(loss=20%)", 1);
	PAIR(a, b, .type = FI_EP_DGRAM, .caps = FI_MSG);

	for (const uint64_t start = now_ms(); now_ms() < start + 10000; pause_us(1000))
		POST(fi_inject(a->ep, NULL, 0, address_of(a, b)));
	assert_false(was_said("no answer"));
}
