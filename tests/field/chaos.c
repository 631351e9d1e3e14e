/*
 * Eight processes use every kind of operation on each other while they are killed, restarted and
 * paused, and packets are lost, repeated and damaged. The model: between two lives of processes,
 * messages arrive whole, once and in order; a write is read back; each addition counts once; and
 * nothing fails unless one of the two lives has ended.
 *
 * CHAOS_SEED and CHAOS_SECONDS choose the run.
 */
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "tests/field/field.h"

enum {
	RANKS = 8,
	RECEIVES = 8,
	LONGEST = 300000
};

enum step {
	NONE,
	SENDING,
	WRITING,
	READING,
	ADDING
};

/* The part of a rank's region that one other rank uses. */
struct plot {
	uint64_t sum;
	uint8_t bytes[LONGEST];
};

struct card {
	char name[NAME_BYTES];
	struct region region;
};

static struct board {
	atomic_bool ending;
	atomic_uint ended;
	_Atomic uint64_t delivered;
	struct {
		_Atomic uint32_t life; /* raised before each kill */
		_Atomic uint32_t ready_life;
		struct card cards[2];	      /* by the life's parity */
		_Atomic uint64_t sent[RANKS]; /* the next tag, once the last send has completed */
	} ranks[RANKS];
} * board;

/* This process's dealings with one other. */
struct contact {
	uint32_t life;
	enum step step;
	struct region region;
	fi_addr_t address;
	size_t size;
	uint64_t seed;
	uint64_t sent;
	uint64_t old;
	uint64_t next_sum; /* 0: not known yet */
	uint64_t next_tag; /* of its messages */
	uint8_t *data;
};

static struct contact contacts[RANKS];
static unsigned rank;
static unsigned short dice[3];

static uint64_t roll(uint64_t sides)
{
	return (uint64_t)nrand48(dice) % sides;
}

static uint64_t tag_of(uint64_t sender, uint64_t life, uint64_t number)
{
	return sender << 60 | life << 36 | number;
}

/* Spread over all powers of two. */
static size_t size_of(uint64_t seed)
{
	const uint64_t hash = seed * 0x9e3779b97f4a7c15 >> 24;

	return hash % LONGEST >> (hash >> 32) % 19;
}

static bool renew(struct peer *peer, unsigned other)
{
	struct contact *contact = &contacts[other];
	const uint32_t life = board->ranks[other].ready_life;

	if (life != contact->life) {
		const struct card card = board->ranks[other].cards[life % 2];

		if (life != board->ranks[other].life)
			return false;
		if (contact->life)
			OK(fi_av_remove(peer->av, &contact->address, 1, 0));
		contact->life = life;
		contact->region = card.region;
		contact->address = insert_name(peer->av, card.name);
		contact->sent = contact->next_sum = 0;
	}
	return life == board->ranks[other].life;
}

static void start(struct peer *peer, struct contact *contact, enum step step)
{
	static const uint64_t one = 1;
	const uint64_t plot = contact->region.address + rank * sizeof(struct plot);
	const uint64_t bytes = plot + offsetof(struct plot, bytes), key = contact->region.key;

	contact->step = step;
	if (step == READING) {
		memset(contact->data, 0, contact->size);
		POST(fi_read(peer->ep, contact->data, contact->size, NULL, contact->address, bytes,
			     key, contact));
	} else if (step == ADDING) {
		POST(fi_fetch_atomic(peer->ep, &one, 1, NULL, &contact->old, NULL, contact->address,
				     plot, key, FI_UINT64, FI_SUM, contact));
	} else {
		contact->seed = step == SENDING ? tag_of(rank, contacts[rank].life, contact->sent++)
						: roll(1 << 30);
		contact->size = size_of(contact->seed);
		fill_pattern(contact->data, contact->size, contact->seed);
		POST(step == SENDING ? fi_tsend(peer->ep, contact->data, contact->size, NULL,
						contact->address, contact->seed, contact)
				     : fi_write(peer->ep, contact->data, contact->size, NULL,
						contact->address, bytes, key, contact));
	}
}

static void finish(struct peer *peer, struct contact *contact, int error)
{
	const enum step step = contact->step;

	assert_int_not_equal(step, NONE);
	contact->step = NONE;
	if (error) {
		assert_int_not_equal(contact->life, board->ranks[contact - contacts].life);
	} else if (step == WRITING) {
		start(peer, contact, READING);
	} else if (step == READING) {
		assert_pattern(contact->data, contact->size, contact->seed);
	} else if (step == ADDING) {
		assert_true(!contact->next_sum || contact->old == contact->next_sum);
		contact->next_sum = contact->old + 1;
	}
}

static void check_message(const struct fi_cq_err_entry *entry, const void *data)
{
	const uint64_t sender = entry->tag >> 60, life = entry->tag >> 36 & 0xffffff;

	assert_in_range(sender, 0, RANKS - 1);
	struct contact *contact = &contacts[sender];
	const uint64_t first = tag_of(sender, life, 0);

	/* A dead process's last messages may come after its successor's first. */
	if (first > contact->next_tag)
		contact->next_tag = first;
	if (first >> 36 == contact->next_tag >> 36)
		assert_int_equal(entry->tag, contact->next_tag++);
	if (entry->err) {
		assert_int_not_equal(life, board->ranks[sender].life);
	} else {
		assert_int_equal(entry->len, size_of(entry->tag));
		assert_pattern(data, entry->len, entry->tag);
		board->delivered++;
	}
}

/* Receives match in the order of posting, and so are checked in it. */
static struct slot {
	void *data;
	struct fi_cq_err_entry entry;
} slots[RECEIVES];

static void post_slot(struct peer *peer, struct slot *slot)
{
	slot->entry.op_context = NULL;
	RECEIVE(peer, slot->data, LONGEST, .ignore = UINT64_MAX, .context = slot);
}

static void take_completions(struct peer *peer)
{
	static size_t oldest;
	struct completion done;

	if (!read_completion(peer->cq, &done))
		pause_us(200);
	else if (done.entry.flags & FI_RECV)
		((struct slot *)done.entry.op_context)->entry = done.entry;
	else
		finish(peer, done.entry.op_context, done.entry.err);
	for (; slots[oldest].entry.op_context; oldest = (oldest + 1) % RECEIVES) {
		check_message(&slots[oldest].entry, slots[oldest].data);
		post_slot(peer, &slots[oldest]);
	}
}

static void drain(struct peer *peer)
{
	for (unsigned other = 0; other < RANKS; other++) {
		const struct contact *contact = &contacts[other];

		while (HERE(contact->step))
			take_completions(peer);
		if (contact->life == board->ranks[other].life && contact->sent)
			board->ranks[rank].sent[other] =
				tag_of(rank, contacts[rank].life, contact->sent);
	}
	for (board->ended++; HERE(board->ended < RANKS);)
		take_completions(peer);
	for (unsigned other = 0; other < RANKS; other++)
		while (HERE(contacts[other].next_tag < board->ranks[other].sent[rank]))
			take_completions(peer);
	for (board->ended++; HERE(board->ended < 2 * RANKS);)
		take_completions(peer);
}

static void live(int socket)
{
	static const enum step steps[] = {SENDING, SENDING, WRITING, ADDING};
	struct peer *peer = PEER();
	const uint32_t life = contacts[rank].life = board->ranks[rank].life;
	struct card *card = &board->ranks[rank].cards[life % 2];

	card->region = expose(peer, RANKS * sizeof(struct plot));
	OK(fi_getname(&peer->ep->fid, card->name, &(size_t){NAME_BYTES}));
	board->ranks[rank].ready_life = life;
	for (unsigned i = 0; i < RANKS; i++)
		contacts[i].data = blank(LONGEST);
	for (unsigned i = 0; i < RECEIVES; i++) {
		slots[i].data = blank(LONGEST);
		post_slot(peer, &slots[i]);
	}
	while (!board->ending) {
		const unsigned other = roll(RANKS);

		if (other != rank && !contacts[other].step && renew(peer, other))
			start(peer, &contacts[other], steps[roll(COUNT(steps))]);
		take_completions(peer);
	}
	drain(peer);
	assert_in_range(count_entries("/proc/self/fd"), 0, 64);
	assert_in_range(heap_in_use(), 0, 64 << 20);
	/* A receive may still be matched by a dead process's last message. */
	_exit(0);
}

static unsigned setting(const char *name, unsigned usual)
{
	const char *text = getenv(name);

	return text ? (unsigned)strtoul(text, NULL, 10) : usual;
}

TEST(the_model_holds, ALONE | NATIVE | NO_LINK)
{
	const uint64_t end = now_ms() + 1000 * (uint64_t)setting("CHAOS_SECONDS", 1);
	struct remote ranks[RANKS];

	dice[1] = (unsigned short)setting("CHAOS_SEED", 1);
	if (configuration.link == FI_ONLOAD_LINK_UDP)
		setenv("FI_ONLOAD_PIPELINE", "ordered,fault(loss=1%,duplicate=1%,damage=1%)", 1);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_true(board != MAP_FAILED);
	for (rank = 0; rank < RANKS; rank++)
		board->ranks[rank].life = 1;
	for (rank = 0; rank < RANKS; rank++, roll(1))
		ranks[rank].child = spawn(live);
	while (now_ms() < end) {
		pause_us(roll(80000));
		rank = roll(RANKS);
		/* A rank that has failed its check must not pass for one that was killed. */
		assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
		if (roll(2)) {
			board->ranks[rank].life++;
			kill_remote(&ranks[rank]);
			ranks[rank].child = spawn(live);
		} else {
			stop_remote(&ranks[rank]);
			pause_us(roll(50000));
			OK(kill(ranks[rank].child.pid, SIGCONT));
		}
	}
	/* On a loaded machine the last of them may need longer to get going. */
	for (rank = 0; rank < RANKS; rank++)
		while (HERE(board->ranks[rank].ready_life != board->ranks[rank].life))
			pause_us(1000);
	for (const uint64_t enough = board->delivered + 100; HERE(board->delivered < enough);)
		pause_us(1000);
	board->ending = true;
	for (rank = 0; rank < RANKS; rank++) {
		int status;

		assert_true(wait(&status) > 0);
		assert_int_equal(status, 0);
	}
	printf("# %llu messages were checked\n", (unsigned long long)board->delivered);
}
