/* FI_EP_DGRAM, and the choice of an assembly. */
#include "tests/api/support/support.h"

static int choose(struct peer *peer, const char *text)
{
	return fi_setopt(&peer->ep->fid, FI_OPT_ENDPOINT, FI_OPT_ONLOAD_PIPELINE, text,
			 strlen(text) + 1);
}

static struct peer *enabled_with(struct peer *peer, const char *text)
{
	OK(choose(peer, text));
	OK(fi_enable(peer->ep));
	return peer;
}

/* One at a time, so that a link on one machine has no cause to drop any. */
TEST(datagrams, PLAIN)
{
	PAIR(a, b, .type = FI_EP_DGRAM, .caps = FI_MSG);
	const size_t most = a->info->ep_attr->max_msg_size;
	const size_t sizes[] = {0, 1, SMALL, most - 1, most};

	assert_in_range(most, 1024, 65536);
	FOR_EACH(size, sizes)
	{
		HERE(exchange(a, b, *size));
		HERE(exchange(b, a, *size));
	}
	REFUSED(fi_send(a->ep, blank(most + 1), most + 1, NULL, address_of(a, b), SENT),
		-FI_EMSGSIZE, "");
	RECEIVE(b, blank(4), 4, .tag = UNTAGGED);
	POST(fi_inject(a->ep, "message", 8, address_of(a, b)));
	assert_int_equal(FAILED(b, RECEIVED, FI_ETRUNC).olen, 4);
}

TEST(datagram_writes, KEYS)
{
	PAIR(a, b, .type = FI_EP_DGRAM, .caps = FI_MSG | FI_RMA);
	const size_t most = a->info->ep_attr->max_msg_size;
	const struct region region = expose(b, most);

	assert_false(a->info->caps & (FI_READ | FI_REMOTE_READ));
	WRITE(a, b, &region, 0, patterned(most, 1), most, .cq_data = 5, .flags = FI_REMOTE_CQ_DATA);
	DONE(a, SENT);
	assert_int_equal(DONE(b, NULL).data, 5);
	assert_pattern(region.data, most, 1);
	REFUSED(fi_read(a->ep, blank(8), 8, NULL, address_of(a, b), region.address, region.key,
			SENT),
		-FI_EOPNOTSUPP, "datagram");
}

TEST(datagram_sender_never_waits_for_its_peer, PLAIN)
{
	PAIR(a, b, .type = FI_EP_DGRAM, .caps = FI_MSG);
	void *data = blank(SMALL);

	ARRIVE(a, b);
	b->away = true;
	for (int i = 0; i < 20; i++) {
		SEND(a, b, data, SMALL, .tag = UNTAGGED, .flags = FI_TRANSMIT_COMPLETE);
		DONE(a, SENT);
	}
}

static void use_every_operation(struct peer *a, struct peer *b)
{
	FOR_EACH(size, path_sizes)
	{
		const struct region region = expose(b, *size);
		void *into = blank(*size);

		HERE(exchange(a, b, *size));
		WRITE(a, b, &region, 0, patterned(*size, 1), *size);
		DONE(a, SENT);
		READ(a, b, &region, 0, into, *size);
		DONE(a, SENT);
		assert_pattern(into, *size, 1);
	}
}

TEST(named_assemblies, PLAIN)
{
	static const char *const pairs[][2] = {{"ordered", "ordered"},
					       {"exactly-once", "exactly-once"},
					       {"ordered", "exactly-once"}};

	for (size_t i = 0; i < COUNT(pairs); i++)
		use_every_operation(
			enabled_with(PEER(.unordered = true, .state = BOUND), pairs[i][0]),
			enabled_with(PEER(.unordered = true, .state = BOUND), pairs[i][1]));
}

TEST(at_least_once_carries_plain_rma, PLAIN)
{
	PAIR(a, b, .caps = FI_RMA, .unordered = true, .caller_keys = true, .state = BOUND);
	const struct region region = expose(enabled_with(b, "at-least-once"), LARGE);
	void *into = blank(LARGE);

	enabled_with(a, "at-least-once");
	WRITE(a, b, &region, 0, patterned(LARGE, 1), LARGE);
	DONE(a, SENT);
	READ(a, b, &region, 0, into, LARGE);
	DONE(a, SENT);
	assert_pattern(into, LARGE, 1);
}

TEST(broken_promises_are_refused, PLAIN)
{
	struct peer *ordered = PEER(.state = BOUND),
		    *unordered = PEER(.unordered = true, .state = BOUND);
	struct peer *counted =
		PEER(.caps = FI_RMA | FI_RMA_EVENT, .unordered = true, .state = BOUND);

	REFUSED(choose(ordered, "exactly-once"), -FI_EINVAL, "order");
	REFUSED(choose(unordered, "at-least-once"), -FI_EINVAL, "exactly-once");
	REFUSED(choose(counted, "at-least-once"), -FI_EINVAL, "exactly-once");
	REFUSED(choose(unordered, "datagram"), -FI_EINVAL, "exactly-once");
	REFUSED(choose(ordered, "sequence,teleport"), -FI_EINVAL, "teleport");
	OK(fi_enable(ordered->ep));
	OK(fi_enable(unordered->ep));
	REFUSED(choose(ordered, "ordered"), -FI_EOPBADSTATE, "enable");
	ARRIVE(ordered, unordered);
}

TEST(option_overrides_the_variable, ALONE)
{
	char text[64];
	size_t length = sizeof(text);

	setenv("FI_ONLOAD_PIPELINE", "exactly-once", 1);
	struct peer *a = PEER(.unordered = true);
	struct peer *b = enabled_with(PEER(.unordered = true, .state = BOUND), "ordered");
	OK(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_ONLOAD_PIPELINE, text, &length));
	assert_string_equal(text, "exactly-once");
	length = sizeof(text);
	OK(fi_getopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_ONLOAD_PIPELINE, text, &length));
	assert_string_equal(text, "ordered");
	ARRIVE(a, b);
}
