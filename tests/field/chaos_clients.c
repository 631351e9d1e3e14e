/*
 * Clients connect to one server, send it numbered messages and leave in every way, or are killed,
 * while cables may fail. Each connection's messages must come whole and in order, and all of them
 * if its client has ended it in order.
 */
#include <sys/mman.h>

#include "tests/api/support/listener.h"
#include "tests/field/chaos.h"

enum {
	CLIENTS = 3,
	SLOTS = 64,
	IDS = 1 << 16,
	LONGEST = 100000
};

static struct ledger {
	struct sockaddr_in address;
	atomic_bool ending;
	atomic_uint next_id;
	struct {
		atomic_uint sent; /* set once the client has ended the connection in order */
		unsigned received;
	} connections[IDS];
} * ledger;

/* Both cables may be cut at once, and stay so until two more connections have ended. */
static struct peer *open_side(void)
{
	const char *links = getenv("CHAOS_CABLES") ? "rc,ud,udp" : NULL;
	struct peer *peer = MSG_PEER(.state = NO_ENDPOINT, .links = links);

	if (links) /* for a listener, which reads the settings itself */
		setenv("FI_ONLOAD_LINKS", links, 1);
	return peer;
}

static size_t size_of(uint32_t id, unsigned number)
{
	return (id + number) % 5 ? (id * 31 + number) % 300 : (id * 7919 + number) % LONGEST;
}

static void send_series(struct peer *peer, uint32_t id, unsigned count)
{
	static char buffer[LONGEST];

	for (unsigned number = 0; number < count; number++) {
		fill_pattern(buffer, size_of(id, number), id + number);
		SEND(peer, NULL, buffer, size_of(id, number));
		DONE(peer, SENT);
	}
}

static void be_a_client(int socket)
{
	struct peer *peer = open_side();

	dice[0] = (unsigned short)getpid();
	while (!ledger->ending && ledger->next_id < IDS - CLIENTS) {
		const uint32_t id = ledger->next_id++;
		const unsigned count = 1 + (unsigned)roll(40);

		peer->ep = open_endpoint(peer, peer->info, peer->cq);
		OK(fi_connect(peer->ep, &ledger->address, &id, sizeof(id)));
		if (roll(8) && !HERE(next_cm_event(peer)).error) {
			send_series(peer, id, count);
			if (roll(2))
				OK(fi_shutdown(peer->ep, 0));
			release(peer, &peer->ep->fid);
			ledger->connections[id].sent = count;
		} else {
			release(peer, &peer->ep->fid);
		}
	}
}

static struct slot {
	struct fid_ep *ep; /* NULL: free */
	uint32_t id;
	char buffer[LONGEST];
} slots[SLOTS];

static void answer(const struct listener *listener, const struct cm_event *request)
{
	struct slot *slot = slots;

	while (slot < slots + SLOTS && slot->ep)
		slot++;
	if (slot == slots + SLOTS || !roll(10)) {
		OK(fi_reject(listener->pep, request->info->handle, NULL, 0));
		return;
	}
	memcpy(&slot->id, request->data, sizeof(slot->id));
	slot->ep = open_endpoint(listener->peer, request->info, listener->peer->cq);
	OK(fi_accept(slot->ep, NULL, 0));
	OK(fi_trecv(slot->ep, slot->buffer, LONGEST, NULL, 0, 0, 0, slot));
}

/* A receive that is posted after the end completes at once, or never. */
static void take_messages(struct peer *server)
{
	for (struct completion next; read_completion(server->cq, &next);) {
		struct slot *slot = next.entry.op_context;
		unsigned *number = &ledger->connections[slot->id].received;

		if (next.entry.err)
			continue;
		assert_int_equal(next.entry.len, size_of(slot->id, *number));
		assert_pattern(slot->buffer, next.entry.len, slot->id + *number);
		++*number;
		OK(fi_trecv(slot->ep, slot->buffer, LONGEST, NULL, 0, 0, 0, slot));
	}
}

/* Returns how many connections are open. */
static size_t serve(const struct listener *listener)
{
	struct cm_event event = {0};
	size_t open = 0;

	if (!read_cm_event(listener->peer->eq, &event))
		pause_us(100);
	take_messages(listener->peer);
	if (event.type == FI_CONNREQ)
		answer(listener, &event);
	fi_freeinfo(event.info);
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
		if (slot->ep && event.fid == &slot->ep->fid && event.type != FI_CONNECTED) {
			release(listener->peer, event.fid);
			slot->ep = NULL;
		}
		open += slot->ep != NULL;
	}
	return open;
}

static void be_the_server(int socket)
{
	const struct listener listener = HERE(open_listener(open_side()));

	ledger->address = listener.address;
	meet(socket);
	while (HERE(serve(&listener)) || recv(socket, &(char){0}, 1, MSG_DONTWAIT) < 0)
		continue;
}

static unsigned count_whole(void)
{
	unsigned whole = 0;

	for (uint32_t id = 0; id < ledger->next_id; id++)
		whole += ledger->connections[id].sent > 0;
	return whole;
}

TEST(lose_no_message_of_a_connection_that_ends_in_order, ALONE | NO_LINK)
{
	struct remote clients[CLIENTS];
	unsigned kills = 0;

	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	assert_true(ledger != MAP_FAILED);
	seed_dice();
	load_drivers();
	const struct child server = spawn(be_the_server);

	meet(server.socket);
	for (size_t i = 0; i < CLIENTS; i++)
		clients[i].child = spawn(be_a_client);
	for (; kills < (at_full_scale() ? 500 : 6); kills++) {
		struct remote *victim = &clients[roll(CLIENTS)];

		change_cables(1 + (unsigned)roll(1 << 20));
		for (const unsigned enough = count_whole() + 2; HERE(count_whole() < enough);)
			pause_us(1000 + roll(2000));
		kill_remote(victim);
		victim->child = spawn(be_a_client);
	}
	change_cables(0);
	ledger->ending = true;
	for (size_t i = 0; i < CLIENTS; i++)
		HERE(join(clients[i].child));
	tell(server.socket, "", 1);
	HERE(join(server));
	for (uint32_t id = 0; id < ledger->next_id; id++)
		if (ledger->connections[id].sent)
			assert_int_equal(ledger->connections[id].received,
					 ledger->connections[id].sent);
	printf("# %u connections, of which %u ended in order; %u kills\n", ledger->next_id,
	       count_whole(), kills);
}
