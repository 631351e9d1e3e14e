/* What endpoints, addresses and peers cost. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "connect.h"
#include "support.h"
#include "traffic.h"

#define CROWD_RANK 2
#define VARIED_BYTES 3
#define SLICES 15

static const struct needs small = {.size = 8};

struct resident {
	double all;	  /* bytes */
	double anonymous; /* of those, what is neither shared nor a file's */
};

/* Unlike statm, this file counts the pages themselves. */
static struct resident resident(void)
{
	FILE *const file = fopen("/proc/self/smaps_rollup", "re");
	struct resident now = {0};
	char line[256];

	if (!file)
		give_up(STATUS_FAILED, "cannot read /proc/self/smaps_rollup: %m");
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Rss:", 4))
			now.all = strtod(line + 4, NULL) * OL_KIB;
		else if (!strncmp(line, "Anonymous:", 10))
			now.anonymous = strtod(line + 10, NULL) * OL_KIB;
	}
	fclose(file);
	return now;
}

static void run_footprint(struct rank *rank)
{
	struct fi_info *const info = endpoint_find(rank, &small);
	const struct resident before = resident();
	const uint64_t start = ol_now();

	endpoint_open(&rank->endpoint, info, &small, NULL);
	rank->figures[1] = (double)(ol_now() - start) / OL_MS;
	rank_barrier(rank);
	sleep_for(rank->trial->duration / 10);
	rank->figures[0] = (resident().all - before.all) / OL_MIB;
}

/*
 * Finds bytes of a name that can be varied to make other valid names: the host part of a loopback
 * address, or else bytes in which the names of two real endpoints differ.
 */
static void find_varied_bytes(struct endpoint *endpoint, struct card *model, size_t length,
			      size_t *varied)
{
	struct sockaddr_in address;
	struct endpoint other;
	struct card card;
	size_t found = 0;

	memcpy(&address, model->name, sizeof(address));
	if (length == sizeof(address) && address.sin_family == AF_INET) {
		model->name[offsetof(struct sockaddr_in, sin_addr)] = IN_LOOPBACKNET;
		for (size_t i = 0; i < VARIED_BYTES; i++)
			varied[i] = offsetof(struct sockaddr_in, sin_addr) + VARIED_BYTES - i;
		return;
	}
	if (endpoint->info->addr_format == FI_ADDR_STR)
		give_up(STATUS_UNSUPPORTED, "its addresses must name endpoints that exist");
	endpoint_open(&other, fi_dupinfo(endpoint->info), &small, NULL);
	endpoint_card(&other, &card);
	endpoint_close(&other);
	while (length-- && found < VARIED_BYTES)
		if (card.name[length] != model->name[length])
			varied[found++] = length;
	if (found < VARIED_BYTES)
		give_up(STATUS_UNSUPPORTED, "cannot make up addresses in its format");
}

static void run_insert(struct rank *rank)
{
	struct endpoint *const endpoint = endpoint_pair(rank, &small);
	const size_t count = rank->trial->value;
	struct card model;
	const size_t length = endpoint_card(endpoint, &model);
	char *const names = allocate(count, length);
	fi_addr_t *const addresses = allocate(count, sizeof(*addresses));
	size_t varied[VARIED_BYTES];

	find_varied_bytes(endpoint, &model, length, varied);
	for (size_t i = 0; i < count; i++) {
		char *const name = memcpy(names + i * length, model.name, length);

		for (size_t byte = 0; byte < VARIED_BYTES; byte++)
			name[varied[byte]] = (char)((i + 2) >> 8 * byte);
		addresses[i] = FI_ADDR_NOTAVAIL;
	}
	const struct resident before = resident();
	const uint64_t start = ol_now();
	const int inserted = fi_av_insert(endpoint->av, names, count, addresses, 0, NULL);

	rank->figures[1] = (double)(ol_now() - start) / OL_MS;
	check(inserted, "fi_av_insert");
	if ((size_t)inserted != count)
		give_up(STATUS_FAILED, "it took only %d addresses", inserted);
	endpoint_poll(endpoint);
	rank->figures[0] = (resident().all - before.all) / (double)count;
	free(addresses);
	free(names);
}

/* A new endpoint of the crowd's rank and rank 0 each get a message from the other. */
static void add_peer(struct rank *rank, struct endpoint *member)
{
	struct endpoint *const own = &rank->endpoint;
	struct card card = {0};

	if (rank->index == CROWD_RANK) {
		endpoint_open(member, fi_dupinfo(own->info), &small, own);
		member->yields = own->yields;
		member->peer = own->peer;
		endpoint_card(member, &card);
	}
	rank_share(rank, &card, sizeof(card));
	if (rank->index == 0) {
		endpoint_meet(own, rank->shared[CROWD_RANK].text);
		send_signal(own);
		await_signal(own);
	} else if (rank->index == CROWD_RANK) {
		await_signal(member);
		send_signal(member);
		endpoint_drain(member);
	}
}

/* Likewise for connected endpoints, where rank 0 gets a new one too. */
static struct fid_ep *add_client(struct rank *rank, const struct card *server)
{
	struct endpoint *const own = &rank->endpoint;
	struct fid_ep *const usual = own->ep;
	struct fid_ep *const added =
		rank->index ? connect_to(own, server->name) : accept_client(own);

	own->ep = added;
	send_signal(own);
	await_signal(own);
	endpoint_drain(own);
	own->ep = usual;
	return added;
}

static void trade(struct endpoint *one, struct endpoint *other)
{
	const struct endpoint kept = *one;

	*one = *other;
	*other = kept;
}

/* In alternating slices, since the machine's speed drifts by more than what is looked for. */
static void compare_latencies(struct rank *rank, struct endpoint *lonely)
{
	double latencies[SLICES];
	double shares[SLICES];

	rank_warm_up(rank, ping_pong);
	trade(&rank->endpoint, lonely);
	const uint64_t iterations = rank_warm_up(rank, ping_pong) / 4 + 1;

	for (size_t i = 0; i < SLICES; i++) {
		const double alone = (double)ping_pong(rank, iterations);

		trade(&rank->endpoint, lonely);
		const double crowded = (double)ping_pong(rank, iterations);

		trade(&rank->endpoint, lonely);
		latencies[i] = crowded / (double)iterations / 2 / OL_US;
		shares[i] = 100 * crowded / alone;
	}
	rank->figures[0] = median(latencies, SLICES);
	rank->figures[1] = median(shares, SLICES);
	trade(&rank->endpoint, lonely);
	if (rank->index != CROWD_RANK)
		endpoint_verify(&rank->endpoint);
}

static void run_peers(struct rank *rank)
{
	struct endpoint lonely = *endpoint_pair(rank, &small);
	struct endpoint *const endpoint = endpoint_pair(rank, &small);
	const size_t count = rank->trial->value;
	const bool connected = rank->contestant->type == FI_EP_MSG;
	struct endpoint *const crowd = allocate(count, sizeof(*crowd));
	struct fid_ep **const clients = allocate(count, sizeof(void *));
	const fi_addr_t partner = endpoint->peer;
	struct card card;

	endpoint_card(endpoint, &card);
	memcpy(&card, rank_share(rank, &card, sizeof(card)), sizeof(card));
	if (rank->index == CROWD_RANK && !connected)
		endpoint_meet(endpoint, &card);
	rank->asleep = rank->index == CROWD_RANK;
	time_latency(rank);
	const struct resident before = resident();

	rank->asleep = true;
	for (size_t i = 0; i < count; i++) {
		if (!connected)
			add_peer(rank, &crowd[i]);
		else if (rank->index != 1)
			clients[i] = add_client(rank, &card);
	}
	rank_barrier_asleep(rank);
	const struct resident after = resident();

	endpoint->peer = partner;
	rank->asleep = rank->index == CROWD_RANK;
	compare_latencies(rank, &lonely);
	rank->figures[2] = (after.anonymous - before.anonymous) / (double)count;
	rank->figures[3] = (after.all - before.all) / (double)count;
	for (size_t i = 0; i < count; i++) {
		endpoint_close(&crowd[i]);
		if (clients[i])
			check(fi_close(&clients[i]->fid), "closing an endpoint");
	}
	free(clients);
	free(crowd);
	rank_barrier(rank);
	endpoint_close(&lonely);
}

static double empty_poll_ns(struct rank *rank, struct endpoint *endpoint)
{
	const uint64_t start = ol_now();
	uint64_t polls = 0;

	while (ol_now() < start + rank->trial->duration)
		for (unsigned i = 0; i < 256; i++, polls++)
			endpoint_poll(endpoint);
	return (double)(ol_now() - start) / (double)polls;
}

/* Each further endpoint of the domain sends a message to itself, and so has a connection. */
static void run_endpoints(struct rank *rank)
{
	struct endpoint *const own = endpoint_pair(rank, &small);
	const size_t count = rank->trial->value;
	struct endpoint *const others = allocate(count, sizeof(*others));
	double alone = 0;

	for (size_t i = 0; i < count; i++) {
		struct endpoint *const endpoint = i ? &others[i] : own;
		struct card card;

		if (i)
			endpoint_open(endpoint, fi_dupinfo(own->info), &small, own);
		endpoint_card(endpoint, &card);
		endpoint_meet(endpoint, &card);
		send_signal(endpoint);
		await_signal(endpoint);
		endpoint_drain(endpoint);
		if (i == 0 || i == count - 1) {
			empty_poll_ns(rank, own);
			rank->figures[0] = empty_poll_ns(rank, own);
			alone = i ? alone : rank->figures[0];
		}
	}
	rank->figures[1] = 100 * rank->figures[0] / alone;
	for (size_t i = 1; i < count; i++)
		endpoint_close(&others[i]);
	free(others);
}

const struct measure scale_measures[] = {
	{"footprint", "a domain with one idle endpoint", run_footprint, .ranks = 1,
	 .figures = {{"resident", "MiB", LOWER}, {"open", "ms", LOWER}}},
	{"insert", "N addresses that are never used", run_insert, .ranks = 1,
	 .parameter = PARAMETER_ENTRIES, .defaults = "100000",
	 .figures = {{"each", "B", LOWER}, {"time", "ms", LOWER}}},
	{"peers", "latency and memory with N connected, idle peers", run_peers, .ranks = 3,
	 .parameter = PARAMETER_ENTRIES, .defaults = "1000",
	 .figures = {{"latency", "us", LOWER},
		     {"against-one", "%", LOWER},
		     {"private-each", "B", LOWER},
		     {"resident-each", "B", LOWER}}},
	{"endpoints", "an empty poll with N connected, idle endpoints", run_endpoints, .ranks = 1,
	 .parameter = PARAMETER_ENTRIES, .defaults = "256",
	 .figures = {{"time", "ns", LOWER}, {"against-one", "%", LOWER}}},
	{0},
};
