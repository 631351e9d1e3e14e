/* First contact, and the last. */
#include "link/name.h"
#include "tests/api/support/support.h"

TEST(crossed_attempts_keep_order, PLAIN)
{
	for (int head_start = 0; head_start < (configuration.verbs ? 3 : 8); head_start++) {
		struct peer *const sides[] = {PEER(), PEER()};

		for (int side = 0; side < 2; side++) {
			for (uint64_t i = 0; i < 10; i++)
				POST(fi_tinject(sides[side]->ep, NULL, 0,
						address_of(sides[side], sides[!side]), i));
			for (int polls = 0; polls < head_start; polls++)
				fi_cq_read(sides[polls % 2]->cq, NULL, 0);
		}
		for (int side = 0; side < 2; side++) {
			for (uint64_t i = 0; i < 10; i++) {
				RECEIVE(sides[side], .ignore = UINT64_MAX);
				assert_int_equal(DONE(sides[side], RECEIVED).tag, i);
			}
		}
		close_peer(sides[0]);
		close_peer(sides[1]);
	}
}

static void inject_and_leave(int socket)
{
	struct peer *a = PEER();
	const fi_addr_t to = swap_names(a, socket);

	for (uint64_t i = 0; i < 100; i++)
		POST(fi_tinject(a->ep, &i, sizeof(i), to, 0));
}

TEST(closing_delivers_what_was_accepted, ALONE)
{
	const struct child child = spawn(inject_and_leave);
	struct peer *b = PEER();
	const fi_addr_t from = swap_names(b, child.socket);

	HERE(join(child));
	for (uint64_t i = 0; i < 100; i++) {
		uint64_t number;

		POST(try_receive(b->ep, from, MESSAGE(&number, sizeof(number))));
		DONE(b, RECEIVED);
		assert_int_equal(number, i);
	}
}

/* Both sides run this. Nothing in one process's memory can stand in for the other's. */
static void use_everything(int socket)
{
	struct peer *peer = PEER();
	const fi_addr_t other = swap_names(peer, socket);
	const struct region mine = expose(peer, LARGE);
	struct region theirs;
	uint64_t seed;

	tell(socket, &mine, sizeof(mine));
	hear(socket, &theirs, sizeof(theirs));
	tell(socket, &(uint64_t){socket}, sizeof(seed));
	hear(socket, &seed, sizeof(seed));
	FOR_EACH(size, path_sizes)
	{
		void *into = blank(*size), *back = blank(*size);

		POST(try_send(peer->ep, other, MESSAGE(patterned(*size, socket), *size)));
		POST(try_receive(peer->ep, other, MESSAGE(into, *size)));
		DONE(peer, SENT);
		DONE(peer, RECEIVED);
		assert_pattern(into, *size, seed);
		POST(fi_write(peer->ep, into, *size, NULL, other, theirs.address, theirs.key,
			      SENT));
		DONE(peer, SENT);
		POST(fi_read(peer->ep, back, *size, NULL, other, theirs.address, theirs.key, SENT));
		DONE(peer, SENT);
		assert_pattern(back, *size, seed);
	}
	meet(socket);
}

TEST(two_processes, ALONE | KEYS)
{
	const struct child child = spawn(use_everything);

	use_everything(child.socket);
	HERE(join(child));
}

enum {
	PROCESSES = 8,
	MOST_ENDPOINTS = 256
};

static size_t endpoint_count(void)
{
	return configuration.verbs ? 64 : MOST_ENDPOINTS;
}

static void insert_strangers(struct peer *peer, const char *model, size_t count)
{
	struct ol_name name;

	memcpy(&name, model, sizeof(name));
	for (name.incarnation = 1; name.incarnation <= count; name.incarnation++)
		insert_name(peer->av, &name);
}

/* Each endpoint sends its number to every other, all at once. */
static void greet_everyone(int socket)
{
	const size_t total = endpoint_count(), own_count = total / PROCESSES;
	struct peer *peers[MOST_ENDPOINTS / PROCESSES];
	char(*names)[NAME_BYTES] = blank(total * NAME_BYTES);
	size_t first;

	for (size_t i = 0; i < own_count; i++) {
		peers[i] = PEER();
		OK(fi_getname(&peers[i]->ep->fid, names[i], &(size_t){NAME_BYTES}));
	}
	tell(socket, names, own_count * NAME_BYTES);
	hear(socket, &first, sizeof(first));
	hear(socket, names, total * NAME_BYTES);
	for (size_t i = 0; i < own_count; i++)
		for (size_t other = 0; other < total; other++)
			insert_name(peers[i]->av, names[other]);
	for (size_t i = 0; at_full_scale() && !configuration.verbs && i < own_count; i++)
		insert_strangers(peers[i], names[0], 10000 - total);
	meet(socket);
	for (size_t step = 1; step < total; step++)
		for (size_t i = 0; i < own_count; i++)
			POST(fi_tinjectdata(peers[i]->ep, NULL, 0, first + i,
					    (first + i + step) % total, 0));
	for (size_t i = 0; i < own_count; i++) {
		for (size_t step = 1; step < total; step++) {
			const size_t other = (first + i + total - step) % total;

			POST(try_receive(peers[i]->ep, other, MESSAGE(.tag = 0)));
			assert_int_equal(DONE(peers[i], RECEIVED).data, other);
		}
	}
	meet(socket);
	for (size_t i = 0; i < own_count; i++) {
		const struct fi_onload_traffic moved = traffic(peers[i]->ep, configuration.link);

		assert_int_equal(moved.tx_messages, total - 1);
		assert_int_equal(moved.rx_messages, total - 1);
	}
}

static void meet_all(const struct child *children)
{
	char token;

	for (int i = 0; i < PROCESSES; i++)
		hear(children[i].socket, &token, 1);
	for (int i = 0; i < PROCESSES; i++)
		tell(children[i].socket, &token, 1);
}

TEST(all_to_all, ALONE | HEAVY | ENGINE | NO_LINK)
{
	const size_t share = endpoint_count() / PROCESSES;
	char *names = blank(endpoint_count() * NAME_BYTES);
	struct child children[PROCESSES];

	for (int i = 0; i < PROCESSES; i++)
		children[i] = spawn(greet_everyone);
	for (size_t i = 0; i < PROCESSES; i++)
		hear(children[i].socket, names + i * share * NAME_BYTES, share * NAME_BYTES);
	for (size_t i = 0; i < PROCESSES; i++) {
		tell(children[i].socket, &(size_t){i * share}, sizeof(size_t));
		tell(children[i].socket, names, endpoint_count() * NAME_BYTES);
	}
	HERE(meet_all(children));
	HERE(meet_all(children));
	FOR_EACH(child, children)
	HERE(join(*child));
}
