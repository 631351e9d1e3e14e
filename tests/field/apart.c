/*
 * Two sides in places that only root can set up: namespaces, or guests. A suite starts the program
 * once in each, with FIELD_SIDE=1 and 2; both run the same test, and meet at FIELD_MEETING: side
 * 1's IPv4 address, or the path of a Unix socket. Without these variables the tests do not exist.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include "tests/field/field.h"

#define MEETING_PORT 7130

static bool first_side;

static int meet_other_side(void)
{
	struct sockaddr_in ip = {AF_INET, htons(MEETING_PORT)};
	struct sockaddr_un path = {.sun_family = AF_UNIX};
	const char *given = getenv("FIELD_MEETING");
	const char *place = given ? given : "";
	const int on = 1;

	assert_non_null(given);
	const bool by_ip = inet_pton(AF_INET, place, &ip.sin_addr) == 1;
	const struct sockaddr *address = by_ip ? (void *)&ip : (void *)&path;
	const socklen_t length = by_ip ? sizeof(ip) : sizeof(path);
	const int fd = socket(address->sa_family, SOCK_STREAM, 0);

	snprintf(path.sun_path, sizeof(path.sun_path), "%s", place);
	if (by_ip)
		OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	if (!first_side) {
		while (connect(fd, address, length))
			pause_us(10000);
		return fd;
	}
	OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	OK(bind(fd, address, length));
	OK(listen(fd, 1));
	const int accepted = accept(fd, NULL, NULL);

	assert_true(accepted >= 0);
	close(fd);
	if (!by_ip)
		unlink(place);
	return accepted;
}

static struct remote trade_names(struct peer *peer, int socket)
{
	struct remote other = {.child.socket = socket};
	char name[NAME_BYTES] = {0};

	OK(fi_getname(&peer->ep->fid, name, &(size_t){NAME_BYTES}));
	tell(socket, name, NAME_BYTES);
	hear(socket, other.name, NAME_BYTES);
	other.address = insert_name(peer->av, other.name);
	return other;
}

static struct remote join_other_side(struct peer *peer)
{
	return trade_names(peer, meet_other_side());
}

static void swap(struct peer *peer, const struct remote *other, size_t size)
{
	void *into = blank(size);

	RECEIVE(peer, into, size);
	POST(try_send(peer->ep, other->address, MESSAGE(patterned(size, first_side), size)));
	/* A sender that is away is one whose memory is read. */
	if (first_side)
		pause_us(20000);
	DONE(peer, SENT);
	DONE(peer, RECEIVED);
	assert_pattern(into, size, !first_side);
}

/* With no settings: the configured link is the one that must be chosen. */
static void the_best_link_is_found(void)
{
	PAIR(peer, neighbour, .links = "");
	const struct remote other = join_other_side(peer);
	const uint64_t start = now_ms();

	swap(peer, &other, 8);
	swap(peer, &other, LARGE);
	if (first_side)
		report_time("a long message had crossed", start);
	assert_true(traffic(peer->ep, configuration.link).rx_bytes >= LARGE);
	HERE(exchange(neighbour, peer, LARGE));
	assert_true(traffic(peer->ep, FI_ONLOAD_LINK_SHM).rx_bytes >= LARGE);
	meet(other.child.socket);
}

/* The first side has one endpoint, and the second has `count`. */
static void open_many(struct peer **peers, struct remote *others, size_t count, const char *links)
{
	const int socket = meet_other_side();

	for (size_t i = 0; i < count; i++) {
		peers[i] = first_side && i ? peers[0] : PEER(.links = links);
		others[i] = trade_names(peers[i], socket);
	}
}

static long datagrams_sent(void)
{
	FILE *file = fopen("/proc/net/snmp", "re");
	char line[1024], count[24] = "";

	assert_non_null(file);
	while (fgets(line, sizeof(line), file))
		sscanf(line, "Udp: %*s %*s %*s %23s", count);
	fclose(file);
	return strtol(count, NULL, 10);
}

/* Where UDP is dropped. An endpoint that had to find that out would send six HELLOs or more. */
static void a_firewall_is_learnt_once(void)
{
	struct peer *peers[16];
	struct remote others[COUNT(peers)];

	open_many(peers, others, COUNT(peers), "");
	if (first_side) {
		reach(*peers, others->address);
		const long before = datagrams_sent();

		for (size_t i = 1; i < COUNT(peers); i++)
			assert_int_equal(reach(*peers, others[i].address), 0);
		assert_in_range(datagrams_sent() - before, 0, 2 * COUNT(peers));
		assert_int_equal(traffic(peers[0]->ep, FI_ONLOAD_LINK_TCP).tx_messages,
				 COUNT(peers));
	}
	meet(others->child.socket);
}

/* In each round, all the second side's endpoints send at once. */
static void an_incast_comes_through(void)
{
	enum {
		SENDERS = 48,
		BYTES = 65536
	};
	const unsigned rounds = at_full_scale() ? 20 : 3;
	struct peer *peers[SENDERS];
	struct remote others[SENDERS];
	uint8_t *buffers[SENDERS];

	open_many(peers, others, SENDERS, NULL);
	for (unsigned i = 0; i < SENDERS; i++)
		buffers[i] = first_side ? blank(BYTES) : patterned(BYTES, i);
	meet(others->child.socket);
	const uint64_t start = now_ms();

	for (unsigned round = 0; round < rounds; round++) {
		for (unsigned i = 0; i < SENDERS; i++)
			if (first_side)
				RECEIVE(peers[i], memset(buffers[i], 0, BYTES), BYTES, .tag = i);
			else
				POST(try_send(peers[i]->ep, others[i].address,
					      MESSAGE(buffers[i], BYTES, .tag = i)));
		for (unsigned i = 0; i < SENDERS; i++)
			DONE(peers[i], first_side ? RECEIVED : SENT);
		for (unsigned i = 0; i < SENDERS; i++)
			assert_pattern(buffers[i], BYTES, i);
		meet(others->child.socket);
	}
	if (first_side)
		printf("# %.1f Mbit/s for %" PRIu64 " ms\n",
		       8e-3 * rounds * SENDERS * BYTES / (double)(now_ms() - start),
		       now_ms() - start);
}

static void a_missing_route_is_named(void)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", "4", 1);
	struct peer *peer = PEER(.links = "");
	const struct remote other = join_other_side(peer);
	const uint64_t start = now_ms();

	POST(try_send(peer->ep, other.address, MESSAGE(.tag = 0)));
	const char *text = FAILED(peer, SENT, FI_EHOSTUNREACH).err_data;

	report_time(text, start);
	assert_true(was_alerted("waiting for peer"));
	assert_non_null(strstr(text, "no route"));
	assert_non_null(strstr(text, "IP from "));
	assert_non_null(strstr(text, "FI_ONLOAD_IFACE"));
	meet(other.child.socket);
}

static void equal_process_ids_mislead_nobody(void)
{
	struct peer *peer = PEER();
	const struct remote other = join_other_side(peer);
	pid_t pid = getpid();

	tell(other.child.socket, &pid, sizeof(pid));
	hear(other.child.socket, &pid, sizeof(pid));
	assert_int_equal(pid, getpid());
	for (size_t size = 8; size < HUGE; size *= 16)
		swap(peer, &other, size);
	swap(peer, &other, at_full_scale() ? 16 * HUGE : HUGE);
	assert_in_range(times_said("process_vm_readv"), 0, 1);
	meet(other.child.socket);
	if (!first_side)
		_exit(0);
	POST(fi_tsend(peer->ep, blank(LARGE), LARGE, NULL, other.address, 1, SENT));
	HERE(assert_lost(peer, SENT, &other));
}

/* Afterwards neither side is in doubt about a message of its own. */
static void await_acknowledgements(struct peer *peer, const struct remote *other)
{
	POST(try_send(peer->ep, other->address, MESSAGE(.tag = 9, .flags = FI_DELIVERY_COMPLETE)));
	DONE(peer, SENT);
	meet(other->child.socket);
}

/* Side 1 asks its suite, which is root, through two named pipes. */
static void set_cable(const char *state)
{
	const int orders = open("cable.orders", O_WRONLY);

	assert_true(dprintf(orders, "%s\n", state) > 0);
	close(orders);
	const int done = open("cable.done", O_RDONLY);

	GIVES(read(done, &(char){0}, 1), 1);
	close(done);
}

static void a_cut_times_out_and_a_bounce_heals(void)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", at_full_scale() ? "30" : "5", 1);
	struct peer *peer = PEER();
	struct remote other = join_other_side(peer);

	swap(peer, &other, SMALL);
	await_acknowledgements(peer, &other);
	if (first_side) {
		set_cable("cut");
		const uint64_t start = now_ms();

		POST(try_receive(peer->ep, other.address, MESSAGE(.tag = 2)));
		POST(fi_tsend(peer->ep, blank(LARGE), LARGE, NULL, other.address, 2, SENT));
		HERE(assert_lost(peer, SENT, &other));
		report_time("a cut was noticed", start);
		HERE(assert_lost(peer, RECEIVED, &other));
		set_cable("bounce");
		reinsert(peer, &other);
		/* This also tells the other side that its connection is no more. */
		reach(peer, other.address);
	}
	meet(other.child.socket);
	swap(peer, &other, LARGE);
	RECEIVE(peer, .tag = 2, .flags = FI_PEEK);
	FAILED(peer, RECEIVED, FI_ENOMSG);
	meet(other.child.socket);
}

/* The first side's first message falls to the fault; the cable then heals. */
static void lose_the_first_message(const char *fault, size_t size, const char *cause)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", at_full_scale() ? "30" : "2", 1);
	struct peer *peer = PEER();
	const struct remote other = join_other_side(peer);

	swap(peer, &other, SMALL);
	if (!first_side)
		RECEIVE(peer, blank(MEDIUM), MEDIUM, .tag = 3);
	await_acknowledgements(peer, &other);
	if (first_side) {
		set_cable(fault);
		POST(fi_tsend(peer->ep, blank(size), size, NULL, other.address, 3, SENT));
		DONE(peer, SENT);
		HERE(assert_lost(peer, NULL, &other));
		assert_true(was_alerted(cause));
		set_cable("bounce");
		POST(fi_tsend(peer->ep, blank(SMALL), SMALL, NULL, other.address, 3, SENT));
		FAILED(peer, SENT, FI_ECONNABORTED);
	}
	meet(other.child.socket);
	idle(100);
	assert_no_completion(peer);
	meet(other.child.socket);
}

static void an_outage_is_reported(void)
{
	lose_the_first_message("cut", SMALL, "may not have arrived");
}

static void a_black_hole_is_reported(void)
{
	lose_the_first_message("narrow", MEDIUM, "MTU");
}

/* The fault comes while a connection is in use, and the configured link must carry on. */
static void a_path_that_turns_bad_is_borne(void)
{
	struct peer *peer = PEER(.links = "");
	const struct remote other = join_other_side(peer);

	swap(peer, &other, LARGE);
	await_acknowledgements(peer, &other);
	if (first_side)
		set_cable("spoil");
	meet(other.child.socket);
	const uint64_t start = now_ms(), before = traffic(peer->ep, configuration.link).rx_bytes;

	swap(peer, &other, MEDIUM);
	swap(peer, &other, LARGE);
	assert_true(traffic(peer->ep, configuration.link).rx_bytes >= before + LARGE);
	await_acknowledgements(peer, &other);
	if (first_side) {
		report_time("traffic went on", start);
		set_cable("mend");
	}
	meet(other.child.socket);
}

static void a_firewall_is_named(void)
{
	setenv("FI_ONLOAD_PEER_TIMEOUT", "1", 1);
	struct peer *peer = PEER();
	const struct remote other = join_other_side(peer);

	if (first_side) {
		set_cable("cut");
		POST(try_send(peer->ep, other.address, MESSAGE(.tag = 0)));
		HERE(assert_lost(peer, SENT, &other));
		assert_true(was_alerted("firewall"));
		set_cable("bounce");
	}
	meet(other.child.socket);
}

static void a_route_that_came_during_an_absence_is_used(void)
{
	setenv("FI_ONLOAD_PROGRESS", "caller", 1);
	struct peer *peer = PEER();
	const struct remote other = join_other_side(peer);

	if (first_side) {
		set_cable("unroute");
		POST(try_send(peer->ep, other.address, MESSAGE(.flags = FI_DELIVERY_COMPLETE)));
		idle(100);
		set_cable("reroute");
		/* Longer than a route may be missing. */
		pause_us(3200000);
		DONE(peer, SENT);
	}
	meet(other.child.socket);
}

#define ADD_TEST(name, traits) add_test(__FILE__, #name, name, ALONE | (traits))

__attribute__((constructor)) static void add_tests(void)
{
	const char *side = getenv("FIELD_SIDE");

	if (!side)
		return;
	first_side = !strcmp(side, "1");
	ADD_TEST(the_best_link_is_found, PLAIN);
	ADD_TEST(a_firewall_is_learnt_once, PLAIN);
	ADD_TEST(an_incast_comes_through, PLAIN);
	ADD_TEST(a_path_that_turns_bad_is_borne, PLAIN);
	ADD_TEST(a_missing_route_is_named, NO_LINK);
	ADD_TEST(equal_process_ids_mislead_nobody, PLAIN);
	ADD_TEST(a_cut_times_out_and_a_bounce_heals, PLAIN);
	ADD_TEST(an_outage_is_reported, PLAIN);
	ADD_TEST(a_black_hole_is_reported, PLAIN);
	ADD_TEST(a_firewall_is_named, NO_LINK);
	ADD_TEST(a_route_that_came_during_an_absence_is_used, PLAIN);
}
