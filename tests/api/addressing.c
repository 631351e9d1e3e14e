/* Endpoints that are found by host and port. */
#include <arpa/inet.h>
#include <stdio.h>

#include "tests/api/support/support.h"

struct place {
	struct sockaddr_in address;
	char node[INET_ADDRSTRLEN];
	char service[8];
};

static struct place place_of(const struct peer *peer)
{
	struct place place;
	size_t length = sizeof(place.address);

	assert_code(fi_getname(&peer->ep->fid, &place.address, &length), 0);
	assert_int_equal(length, sizeof(place.address));
	assert_int_equal(place.address.sin_family, AF_INET);
	assert_int_not_equal(place.address.sin_port, 0);
	inet_ntop(AF_INET, &place.address.sin_addr, place.node, sizeof(place.node));
	snprintf(place.service, sizeof(place.service), "%u", ntohs(place.address.sin_port));
	return place;
}

static struct place free_place(void)
{
	struct peer *passing = PEER(.addr_format = FI_SOCKADDR_IN);
	const struct place place = place_of(passing);

	close_peer(passing);
	return place;
}

static struct fi_info *resolve(const char *node, const char *service, uint64_t flags,
			       uint32_t format)
{
	struct fi_info *hints = make_hints(&(struct options){.addr_format = format});
	struct fi_info *info = NULL;

	fi_getinfo(API_VERSION, node, service, flags, hints, &info);
	fi_freeinfo(hints);
	return info;
}

TEST(getinfo_resolves_both_ends, SILENT)
{
	const struct place place = free_place();
	struct fi_info *infos[] = {resolve(place.node, place.service, FI_SOURCE, FI_FORMAT_UNSPEC),
				   resolve(place.node, place.service, FI_NUMERICHOST, FI_SOCKADDR),
				   resolve(NULL, place.service, FI_SOURCE, FI_FORMAT_UNSPEC),
				   resolve(NULL, NULL, 0, FI_FORMAT_UNSPEC)};

	FOR_EACH(info, infos)
	assert_true(*info && (*info)->src_addr && (*info)->src_addrlen);
	assert_int_equal(infos[0]->addr_format, FI_SOCKADDR_IN);
	assert_memory_equal(infos[0]->src_addr, &place.address, sizeof(place.address));
	assert_null(infos[0]->dest_addr);
	assert_memory_equal(infos[1]->dest_addr, &place.address, sizeof(place.address));
	assert_int_equal(((struct sockaddr_in *)infos[1]->src_addr)->sin_port, 0);
	assert_int_equal(((struct sockaddr_in *)infos[2]->src_addr)->sin_port,
			 place.address.sin_port);
	FOR_EACH(info, infos)
	fi_freeinfo(*info);
	assert_null(resolve("not a host", "1", FI_NUMERICHOST, FI_FORMAT_UNSPEC));
	assert_null(resolve(place.node, "not a port", 0, FI_FORMAT_UNSPEC));
	assert_null(resolve(place.node, "70000", 0, FI_FORMAT_UNSPEC));
}

/* The client sends its name, and the server, which did not know it, answers. */
static void serve(struct peer *server, const struct place *place)
{
	struct peer *client = PEER(.node = place->node);
	struct place own_place = place_of(client);
	struct sockaddr_in heard;
	fi_addr_t to, from;
	void *reply = blank(LARGE);

	GIVES(fi_av_insertsvc(client->av, place->node, place->service, &to, 0, NULL), 1);
	POST(fi_tinject(client->ep, &own_place.address, sizeof(heard), to, 1));
	RECEIVE(server, &heard, sizeof(heard), .tag = 1);
	DONE(server, RECEIVED);
	from = insert_name(server->av, &heard);
	POST(try_receive(client->ep, to, MESSAGE(reply, LARGE)));
	POST(try_send(server->ep, from, MESSAGE(patterned(LARGE, 1), LARGE)));
	DONE(client, RECEIVED);
	DONE(server, SENT);
	assert_pattern(reply, LARGE, 1);
	OK(fi_av_remove(server->av, &from, 1, 0));
	close_peer(client);
}

TEST(clients_come_and_go, PLAIN)
{
	const struct place place = free_place();
	struct peer *server = PEER(.node = place.node, .service = place.service);

	assert_string_equal(place_of(server).service, place.service);
	for (int client = 0; client < 3; client++)
		serve(server, &place);
}

TEST(peer_is_replaced_at_the_same_address, PLAIN)
{
	struct peer *server = PEER(.node = free_place().node);
	/* Only now, or the server might have been given this port. */
	const struct place place = free_place();

	for (int round = 0; round < 3; round++) {
		struct peer *client = PEER(.node = place.node, .service = place.service);

		HERE(exchange(client, server, SMALL));
		HERE(exchange(server, client, LARGE));
		close_peer(client);
		OK(fi_av_remove(server->av, &server->contacts[--server->contact_count].address, 1,
				0));
	}
}

TEST(taken_port_is_reported, SILENT)
{
	struct peer *a = PEER(.addr_format = FI_SOCKADDR_IN);
	const struct place place = place_of(a);
	struct fi_info *info = resolve(place.node, place.service, FI_SOURCE, FI_SOCKADDR_IN);
	struct fid_ep *ep;

	forget_messages();
	int result = fi_endpoint(a->domain, info, &ep, NULL);
	if (!result) {
		own(a, &ep->fid);
		OK(fi_ep_bind(ep, &a->av->fid, 0));
		OK(fi_ep_bind(ep, &a->cq->fid, FI_TRANSMIT | FI_RECV));
		result = fi_enable(ep);
	}
	GIVES(result, -FI_EADDRINUSE);
	assert_one_message("in use");
	fi_freeinfo(info);
}

TEST(name_can_be_set_before_enabling, PLAIN)
{
	struct place place = free_place();
	struct peer *server = PEER(.addr_format = FI_SOCKADDR_IN, .state = BOUND);

	OK(fi_setname(&server->ep->fid, &place.address, sizeof(place.address)));
	OK(fi_enable(server->ep));
	serve(server, &place);
}

TEST(ranges_are_inserted_ports_first, SILENT)
{
	struct peer *a = PEER(.addr_format = FI_SOCKADDR_IN);
	fi_addr_t addresses[6];

	GIVES(fi_av_insertsym(a->av, "127.0.0.254", 3, "5000", 2, addresses, 0, NULL), 6);
	for (uint32_t i = 0; i < 6; i++) {
		struct sockaddr_in found;

		OK(fi_av_lookup(a->av, addresses[i], &found, &(size_t){sizeof(found)}));
		assert_int_equal(ntohl(found.sin_addr.s_addr), 0x7f0000fe + i / 2);
		assert_int_equal(ntohs(found.sin_port), 5000 + i % 2);
	}
}

TEST(host_and_port_must_fit_the_table, SILENT)
{
	struct fid_av *av = PEER(.addr_format = FI_SOCKADDR_IN)->av;
	fi_addr_t address = 0;

	GIVES(fi_av_insertsvc(av, "::1", "5000", &address, 0, NULL), 0);
	assert_int_equal(address, FI_ADDR_NOTAVAIL);
	GIVES(fi_av_insertsvc(av, "127.0.0.1", "0", &address, 0, NULL), 0);
}

TEST(printed_address_names_its_endpoint, SILENT)
{
	struct peer *a = PEER(.addr_format = FI_SOCKADDR_IN);
	const struct place place = place_of(a);
	fi_addr_t address;
	char text[64];

	fi_av_straddr(a->av, &place.address, text, &(size_t){sizeof(text)});
	GIVES(fi_av_insertsvc(a->av, text, NULL, &address, 0, NULL), 1);
	assert_int_equal(address, address_of(a, a));

	struct fi_info *info = resolve(text, NULL, 0, FI_FORMAT_UNSPEC);
	assert_non_null(info);
	assert_memory_equal(info->dest_addr, &place.address, sizeof(place.address));
	fi_freeinfo(info);
}

TEST(addresses_as_text, SILENT | NOT_VERBS)
{
	static const char *const good[] = {"fi_sockaddr://127.0.0.1:7471?qos=3",
					   "fi_sockaddr_in://:7471",
					   "fi_sockaddr_in6://[::1]:7471/field"};
	static const char *const bad[] = {
		"fi_sockaddr_ib://127.0.0.1:7471", "fi_sockaddr_in://[::1]:7471",
		"fi_sockaddr_in6://[::1",	   "fi_sockaddr_in6://[::1]7471",
		"fi_sockaddr://127.0.0.1:70000",   "fi_sockaddr://"};

	FOR_EACH(text, good)
	{
		struct fi_info *info =
			resolve(*text, NULL, FI_SOURCE | FI_NUMERICHOST, FI_FORMAT_UNSPEC);

		assert_non_null(info);
		assert_int_equal(info->addr_format,
				 strchr(*text, '[') ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN);
		assert_int_equal(ntohs(((struct sockaddr_in *)info->src_addr)->sin_port), 7471);
		fi_freeinfo(info);
	}
	FOR_EACH(text, bad)
	assert_null(resolve(*text, NULL, FI_NUMERICHOST, FI_FORMAT_UNSPEC));
	assert_null(resolve(good[2], NULL, FI_NUMERICHOST, FI_SOCKADDR_IN));
}

TEST(ipv6, NOT_VERBS)
{
	PAIR(a, b, .node = "::1", .addr_format = FI_SOCKADDR_IN6);

	FOR_EACH(size, path_sizes)
	HERE(exchange(a, b, *size));
}
