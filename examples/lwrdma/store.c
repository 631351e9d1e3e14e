/*
 * A key-value store. Clients read its hash table themselves, so a read runs none of the server's
 * code. Writes are messages to the server, which alone changes the table.
 */
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common.h"

#define BUCKETS 1024
#define CLIENTS_MAX 64
#define READ_ATTEMPTS 1000

struct pair {
	char key[56]; /* empty in a free bucket */
	char value[192];
};

struct bucket {
	struct pair pair;
	uint64_t sum; /* wrong while the server is writing the bucket */
};

static struct bucket table[BUCKETS];

static uint64_t sum_of(const struct pair *pair)
{
	return hash(HASH_START, pair, sizeof(*pair));
}

static size_t nth_bucket(const char *key, size_t nth)
{
	return (hash(HASH_START, key, strlen(key)) + nth) % BUCKETS;
}

static bool store(struct pair *pair)
{
	pair->key[sizeof(pair->key) - 1] = pair->value[sizeof(pair->value) - 1] = '\0';
	for (size_t nth = 0; nth < BUCKETS; nth++) {
		struct bucket *const bucket = &table[nth_bucket(pair->key, nth)];

		if (!bucket->pair.key[0] || !strcmp(bucket->pair.key, pair->key)) {
			*bucket = (struct bucket){*pair, sum_of(pair)};
			return true;
		}
	}
	return false;
}

/* Returns whether the client is still there. */
static bool answer(lwrdma *client)
{
	struct pair pair = {0};
	const int64_t size = lwrdma_recv(client, &pair, sizeof(pair), 0);

	if (size < 0)
		return size == LWRDMA_ETIMEDOUT;
	const char stored = (char)store(&pair);

	return !lwrdma_send(client, &stored, sizeof(stored));
}

static _Noreturn void serve(const char *host, int port)
{
	struct pollfd sources[1 + CLIENTS_MAX];
	lwrdma *handles[1 + CLIENTS_MAX];
	size_t count = 1;

	for (size_t i = 0; i < BUCKETS; i++)
		table[i].sum = sum_of(&table[i].pair);
	must(lwrdma_listen(host, port, &handles[0]));
	must(lwrdma_expose(handles[0], "table", table, sizeof(table), LWRDMA_READ_ONLY));
	for (;;) {
		for (size_t i = 0; i < count; i++)
			sources[i] = (struct pollfd){.fd = lwrdma_fd(handles[i]), .events = POLLIN};
		if (count > CLIENTS_MAX)
			sources[0].fd = -1;
		poll(sources, count, -1);
		for (size_t i = count; --i;) {
			if (sources[i].revents && !answer(handles[i])) {
				lwrdma_close(handles[i]);
				handles[i] = handles[--count];
			}
		}
		if (sources[0].revents && !lwrdma_accept(handles[0], &handles[count], 0))
			count++;
	}
}

static void set(lwrdma *server, const char *key, const char *value)
{
	struct pair pair = {0};
	char stored = 0;

	if (!*key || strlen(key) >= sizeof(pair.key) || strlen(value) >= sizeof(pair.value))
		errx(EXIT_FAILURE, "a key has 1 to %zu bytes, and a value at most %zu",
		     sizeof(pair.key) - 1, sizeof(pair.value) - 1);
	memcpy(pair.key, key, strlen(key) + 1);
	memcpy(pair.value, value, strlen(value) + 1);
	must(lwrdma_send(server, &pair, sizeof(pair)));
	must(lwrdma_recv(server, &stored, sizeof(stored), LWRDMA_FOREVER));
	if (!stored)
		errx(EXIT_FAILURE, "the store is full");
}

static struct pair read_bucket(lwrdma *server, const lwrdma_region *remote, size_t index)
{
	struct bucket bucket;

	for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
		must(lwrdma_get(server, remote, index * sizeof(bucket), &bucket, sizeof(bucket)));
		if (bucket.sum == sum_of(&bucket.pair))
			return bucket.pair;
	}
	errx(EXIT_FAILURE, "the server never finished writing a bucket");
}

static void get(lwrdma *server, const char *key)
{
	lwrdma_region remote;

	must(lwrdma_lookup(server, "table", &remote));
	for (size_t nth = 0; nth < BUCKETS; nth++) {
		const struct pair pair = read_bucket(server, &remote, nth_bucket(key, nth));

		if (!pair.key[0])
			break;
		if (!strncmp(pair.key, key, sizeof(pair.key))) {
			printf("%.*s\n", (int)sizeof(pair.value), pair.value);
			return;
		}
	}
	errx(EXIT_FAILURE, "there is no key '%s'", key);
}

int main(int argc, char **argv)
{
	lwrdma *server;

	if (argc == 4 && !strcmp(argv[1], "serve"))
		serve(argv[2], port_from(argv[3]));
	if (argc < 5 || strcmp(argv[1], "ask") != 0)
		errx(2,
		     "usage: store serve HOST PORT, or store ask HOST PORT {KEY | KEY=VALUE}...");
	must(lwrdma_connect(argv[2], port_from(argv[3]), &server, CONNECT_TIMEOUT));
	for (int i = 4; i < argc; i++) {
		char *const equals = strchr(argv[i], '=');

		if (equals) {
			*equals = '\0';
			set(server, argv[i], equals + 1);
		} else {
			get(server, argv[i]);
		}
	}
	lwrdma_close(server);
	return EXIT_SUCCESS;
}
