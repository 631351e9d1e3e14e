/* Long runs of large messages. A receiver over shm tries each way of moving them within a run. */
#include "tests/api/support/support.h"

#define DEPTH 12 /* more than a peer may be splits to write at once */
#define GUARD 64

TEST(windows_of_large_messages_arrive_whole, NOT_VERBS)
{
	static const size_t sizes[] = {70001, 131072, 1048577, 1500000};

	FOR_EACH(size, sizes)
	{
		PAIR(a, b);
		char *out = patterned(*size, 1), *into[DEPTH];

		for (int i = 0; i < DEPTH; i++)
			into[i] = blank(*size + GUARD);
		for (int window = 0; window < (configuration.verbs ? 1 : 4); window++) {
			/* Every third is cut short, at a length that moves the pieces' borders. */
			const size_t lengths[] = {*size, *size, *size - *size / 5};

			for (int i = 0; i < DEPTH; i++) {
				RECEIVE(b, into[i], lengths[i % 3], .context = context(i + 1));
				SEND(a, b, out, *size, .context = context(i + 1));
			}
			for (int i = 0; i < DEPTH; i++) {
				const size_t length = lengths[i % 3];

				FAILED(b, context(i + 1), length < *size ? FI_ETRUNC : 0);
				DONE(a, context(i + 1));
				assert_memory_equal(into[i], out, length);
				assert_blank(into[i] + length, GUARD);
				memset(into[i], 0, length);
			}
		}
	}
}

enum {
	FRESH_SIZE = 1 << 20,
	FRESH_ROUNDS = 30
};

static void send_patterns(int socket)
{
	struct peer *peer = PEER();
	const fi_addr_t to = swap_names(peer, socket);
	void *data = patterned(FRESH_SIZE, 1);

	for (int round = 0; round < FRESH_ROUNDS; round++) {
		POST(try_send(peer->ep, to, MESSAGE(data, FRESH_SIZE)));
		DONE(peer, SENT);
	}
}

/* Under valgrind, what the other process has written must count as initialised. */
TEST(messages_fill_fresh_memory, ALONE)
{
	const struct child sender = spawn(send_patterns);
	struct peer *peer = PEER();

	swap_names(peer, sender.socket);
	for (int round = 0; round < FRESH_ROUNDS; round++) {
		void *into = malloc(FRESH_SIZE);

		RECEIVE(peer, into, FRESH_SIZE);
		DONE(peer, RECEIVED);
		assert_pattern(into, FRESH_SIZE, 1);
		free(into);
	}
	HERE(join(sender));
}
