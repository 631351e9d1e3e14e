/* fi_av(3). */
#include <stdio.h>
#include <unistd.h>

#include "tests/api/support/support.h"

static size_t name_of(const struct peer *peer, void *name)
{
	size_t length = NAME_BYTES;

	assert_code(fi_getname(&peer->ep->fid, name, &length), 0);
	return length;
}

static void assert_holds(struct fid_av *av, fi_addr_t address, const struct peer *peer)
{
	char wanted[NAME_BYTES], found[NAME_BYTES];
	size_t length = sizeof(found);

	assert_code(fi_av_lookup(av, address, found, &length), 0);
	assert_int_equal(length, name_of(peer, wanted));
	assert_memory_equal(found, wanted, length);
}

TEST(names_have_one_small_size, SILENT)
{
	PAIR(a, b);
	char *name = blank(NAME_BYTES), *start = blank(5), *text = blank(256);
	size_t length = 0;

	GIVES(fi_getname(&a->ep->fid, NULL, &length), -FI_ETOOSMALL);
	assert_in_range(length, 6, 56);
	assert_int_equal(name_of(b, name), length);
	size_t short_length = 5;
	OK(fi_av_lookup(a->av, address_of(a, b), start, &short_length));
	assert_int_equal(short_length, length);
	assert_memory_equal(start, name, 5);
	short_length = 5;
	assert_ptr_equal(fi_av_straddr(a->av, name, start, &short_length), start);
	length = 256;
	assert_ptr_equal(fi_av_straddr(a->av, name, text, &length), text);
	assert_int_equal(length, strlen(text) + 1);
	assert_int_equal(short_length, length);
	assert_int_equal(strlen(start), 4);
}

TEST(unaligned_names_are_numbered_in_order, PLAIN)
{
	struct peer *const others[] = {PEER(), PEER(), PEER()};
	char *names = (char *)blank(3 * NAME_BYTES + 1) + 1;

	for (size_t i = 0, at = 0; i < 3; i++)
		at += name_of(others[i], names + at);
	for (int type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
		struct peer *a = PEER(.av = {type, .rx_ctx_bits = 8, .count = 1});
		fi_addr_t addresses[3];

		GIVES(fi_av_insert(a->av, names, 3, addresses, FI_MORE, NULL), 3);
		for (size_t i = 0; i < 3; i++) {
			assert_int_equal(addresses[i], i);
			HERE(assert_holds(a->av, i, others[i]));
			RECEIVE(others[i], .tag = i);
			POST(fi_tinject(a->ep, NULL, 0, fi_rx_addr(i, 0, 8), i));
			DONE(others[i], RECEIVED);
		}
	}
}

TEST(bad_name_fails_alone, SILENT)
{
	struct peer *a = PEER(), *b = PEER();
	char *names = blank(2 * NAME_BYTES);
	fi_addr_t addresses[2];
	int errors[2] = {1, 1};

	name_of(b, names + name_of(b, blank(NAME_BYTES)));
	REFUSED(fi_av_insert(a->av, names, 2, addresses, FI_SYNC_ERR, errors), 1, "");
	assert_true(errors[0] && !errors[1]);
	assert_int_equal(addresses[0], FI_ADDR_NOTAVAIL);
	HERE(assert_holds(a->av, addresses[1], b));
}

TEST(removed_slot_is_used_again, PLAIN)
{
	PAIR(a, b);
	struct peer *c = PEER();
	fi_addr_t slot = address_of(a, b);

	ARRIVE(a, b);
	OK(fi_av_remove(a->av, &slot, 1, 0));
	GIVES(fi_av_lookup(a->av, slot, blank(NAME_BYTES), &(size_t){NAME_BYTES}), -FI_EINVAL);
	REFUSED(fi_inject(a->ep, NULL, 0, slot), -FI_EINVAL, "address");
	REFUSED(fi_av_remove(a->av, &slot, 1, 0), -FI_EINVAL, "address");
	ARRIVE(b, a);
	a->contact_count = 0;
	assert_int_equal(address_of(a, c), slot);
	HERE(exchange(a, c, SMALL));
	RECEIVE_FROM(a, c, .tag = 1);
	POST(fi_tinjectdata(b->ep, NULL, 0, 1, address_of(b, a), 1));
	ARRIVE(b, a);
	POST(fi_tinjectdata(c->ep, NULL, 0, 2, address_of(c, a), 1));
	assert_int_equal(DONE(a, RECEIVED).data, 2);
}

TEST(live_peer_is_removed_and_inserted_again, PLAIN)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		HERE(exchange(a, b, *size));
		OK(fi_av_remove(a->av, &(fi_addr_t){address_of(a, b)}, 1, 0));
		a->contact_count = 0;
		RECEIVE_FROM(a, b, blank(*size), *size);
		SEND(b, a, blank(*size), *size);
		DONE(a, RECEIVED);
		DONE(b, SENT);
	}
}

TEST(name_inserted_twice_works_through_both, PLAIN)
{
	PAIR(a, b);
	const fi_addr_t addresses[] = {address_of(a, b), insert_endpoint(a->av, b->ep)};

	FOR_EACH(address, addresses)
	{
		POST(try_receive(a->ep, *address, MESSAGE(.tag = 1)));
		POST(fi_tinject(b->ep, NULL, 0, address_of(b, a), 1));
		DONE(a, RECEIVED);
		RECEIVE(b, .tag = 2);
		POST(fi_tinject(a->ep, NULL, 0, *address, 2));
		DONE(b, RECEIVED);
	}
}

TEST(source_is_reported, PLAIN)
{
	struct peer *a = PEER(), *b = PEER(.more_caps = FI_SOURCE);

	address_of(b, b);
	for (int known = 0; known < 2; known++) {
		const fi_addr_t source = known ? address_of(b, a) : FI_ADDR_NOTAVAIL;

		FOR_EACH(size, path_sizes)
		{
			RECEIVE(b, blank(*size), *size);
			SEND(a, b, blank(*size), *size);
			const struct completion received = HERE(outcome(b, RECEIVED));
			assert_int_equal(received.entry.err, 0);
			assert_int_equal(received.source, source);
			DONE(a, SENT);
		}
	}
}

TEST(unknown_source_can_be_answered, PLAIN)
{
	static const uint32_t formats[] = {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN};

	FOR_EACH(format, formats)
	{
		struct peer *a = PEER(.addr_format = *format);
		struct peer *b =
			PEER(.addr_format = *format, .more_caps = FI_SOURCE | FI_SOURCE_ERR);
		void *into = blank(SMALL);

		RECEIVE(b, into, SMALL);
		POST(fi_tinject(a->ep, patterned(SMALL, 1), SMALL, address_of(a, b), 0));
		const struct fi_cq_err_entry entry = FAILED(b, RECEIVED, FI_EADDRNOTAVAIL);
		assert_int_equal(entry.len, SMALL);
		assert_pattern(into, SMALL, 1);
		assert_int_equal(entry.err_data_size, name_of(a, blank(NAME_BYTES)));
		const fi_addr_t sender = insert_name(b->av, entry.err_data);
		RECEIVE(a, .tag = 1);
		POST(fi_tinject(b->ep, NULL, 0, sender, 1));
		DONE(a, RECEIVED);
		/* It lacks only an opaque name's secret, which inserting the whole name adds. */
		assert_int_equal(address_of(b, a), sender);
		HERE(assert_holds(b->av, sender, a));
		ARRIVE(a, b);
	}
}

static void name_the_table(char name[32], int socket)
{
	snprintf(name, 32, "api-test-%d", (int)getpid());
	tell(socket, name, 32);
}

static void use_the_shared_table(int socket)
{
	char name[32];

	hear(socket, name, sizeof(name));
	meet(socket);
	struct peer *reader = PEER(.more_caps = FI_SHARED_AV,
				   .av = {FI_AV_TABLE, .count = 4, .name = name, .flags = FI_READ});
	POST(fi_tinject(reader->ep, NULL, 0, ((fi_addr_t *)reader->options.av.map_addr)[1], 7));
	meet(socket);
}

TEST(table_is_shared_by_name, ALONE)
{
	const struct child child = spawn(use_the_shared_table);
	char name[32];

	name_the_table(name, child.socket);
	struct peer *owner =
		PEER(.more_caps = FI_SHARED_AV, .av = {FI_AV_TABLE, .count = 4, .name = name});
	struct peer *target = PEER();
	address_of(owner, owner);
	address_of(owner, target);
	meet(child.socket);
	RECEIVE(target, .tag = 7);
	DONE(target, RECEIVED);
	meet(child.socket);
	HERE(join(child));
}

TEST(writers_of_a_shared_table_agree, PLAIN)
{
	char name[32];

	snprintf(name, sizeof(name), "api-test-%d", (int)getpid());
	PAIR(a, b, .more_caps = FI_SHARED_AV, .av.name = name);
	struct peer *reader =
		PEER(.more_caps = FI_SHARED_AV, .av = {.name = name, .flags = FI_READ});
	char own_name[NAME_BYTES];

	assert_int_equal(address_of(a, a), address_of(b, a));
	assert_int_equal(address_of(b, b), address_of(a, b));
	HERE(assert_holds(reader->av, address_of(a, b), b));
	name_of(reader, own_name);
	REFUSED(fi_av_insert(reader->av, own_name, 1, NULL, 0, NULL), 0, "FI_READ");
	REFUSED(fi_av_remove(a->av, &(fi_addr_t){0}, 1, 0), -FI_ENOSYS, "shared");
	ARRIVE(a, b);
}

/* MPICH before 5 tries this first, and would read its peers from the table. */
TEST(absent_table_cannot_be_read, SILENT)
{
	for (int shared = 0; shared < 2; shared++) {
		struct peer *a = PEER(.state = NO_ENDPOINT, .more_caps = shared ? FI_SHARED_AV : 0);
		struct fi_av_attr attr = {FI_AV_TABLE, .name = "absent", .flags = FI_READ};
		struct fid_av *av;

		assert_true(fi_av_open(a->domain, &attr, &av, NULL) < 0);
	}
}

static fi_addr_t source_of_next(struct peer *from, struct peer *to)
{
	RECEIVE(to);
	SEND(from, to);
	DONE(from, SENT);
	return HERE(outcome(to, RECEIVED)).source;
}

TEST(a_user_id_stands_for_its_address_until_that_is_removed, PLAIN)
{
	struct peer *a = PEER(), *b = PEER(.more_caps = FI_SOURCE | FI_AV_USER_ID);
	char name[NAME_BYTES];
	fi_addr_t address = 0xabcdef012345;

	OK(fi_getname(&a->ep->fid, name, &(size_t){NAME_BYTES}));
	REFUSED(fi_av_insert(b->av, name, 1, NULL, FI_AV_USER_ID, NULL), -FI_EINVAL, "ids");
	GIVES(fi_av_insert(b->av, name, 1, &address, FI_AV_USER_ID, NULL), 1);
	assert_int_equal(address, 0);
	assert_int_equal(source_of_next(a, b), 0xabcdef012345);
	OK(fi_av_remove(b->av, &address, 1, 0));
	assert_int_equal(insert_name(b->av, name), 0);
	assert_int_equal(source_of_next(a, b), 0);
}

/* fi_av_set_user_id, which the headers of libfabric 1.17 lack. */
static int set_user_id(struct fid_av *av, fi_addr_t address, fi_addr_t id)
{
	typedef int call(struct fid_av *, fi_addr_t, fi_addr_t, uint64_t);

	assert_true(av->ops->size >= 11 * sizeof(call *));
	return ((call **)av->ops)[10](av, address, id, 0);
}

TEST(a_vector_for_user_ids_shows_no_address_until_it_has_one, PLAIN)
{
	PAIR(a, b, .more_caps = FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID,
	     .av.flags = FI_AV_USER_ID);

	assert_int_equal(source_of_next(a, b), FI_ADDR_NOTAVAIL);
	REFUSED(set_user_id(b->av, 5, 77), -FI_EINVAL, "address");
	OK(set_user_id(b->av, address_of(b, a), 77));
	assert_int_equal(source_of_next(a, b), 77);
}
