/*
 * A rank of the chaos test, and the model that it holds the others to. Between two lives of
 * processes, messages arrive whole, once and in order; what is written or changed is read back;
 * each addition counts once; and nothing fails unless one of the two lives has ended.
 */
#include <sys/mman.h>

#include "link/name.h"
#include "stats/layout.h"
#include "stats/publish.h"
#include "tests/field/chaos.h"

enum {
	RECEIVES = 4, /* of each kind */
	SENDS = 3,    /* to each peer at once */
	INJECT_MAX = 256,
	ATOMIC_MAX = 20000
};

enum step {
	NONE,
	SENDING,
	WRITING,
	CLEARING, /* an atomic XOR with what was written */
	READING,
	FETCHING,
	ADDING,
	SWAPPING
};

/* The part of a rank's region that one other rank uses. */
struct plot {
	uint64_t sum;
	uint8_t bytes[];
};

struct operation {
	struct contact *contact;
	enum step step;
	size_t size;
	uint64_t seed; /* of the bytes; 0: they are blank */
	uint8_t *data;
};

/* This process's dealings with one other. */
struct contact {
	uint32_t life;
	struct region region;
	fi_addr_t address;
	uint64_t sent[STREAMS];
	uint64_t expected[STREAMS]; /* labels */
	bool knows_sum;
	uint64_t sum;
	uint64_t old;
	struct operation operations[SENDS + 1]; /* the last is for its region */
};

/* Receives match in the order of posting, and so are checked in it. */
static struct inbox {
	size_t oldest;
	struct slot {
		void *data;
		struct fi_cq_err_entry entry;
	} slots[RECEIVES];
} inboxes[WRITE_NOTICES];

static struct contact contacts[RANKS];
static struct peer *self;

static uint64_t label_of(uint64_t sender, uint64_t life, uint64_t number)
{
	return sender << 60 | life << 36 | number;
}

static uint64_t next_label(const struct contact *contact, enum stream stream)
{
	return label_of(rank, contacts[rank].life, contact->sent[stream]);
}

/* These reach past every limit between two protocols. The verbs links' last is at 16 KiB. */
static size_t access_max(void)
{
	return configuration.verbs ? 40000 : 300000;
}

static size_t message_max(void)
{
	return !configuration.verbs ? 9 << 20 : getenv("CHAOS_CABLES") ? 2 << 20 : access_max();
}

static size_t plot_size(void)
{
	return sizeof(struct plot) + access_max();
}

/* Spread over all powers of two, with few past access_max(). */
static size_t size_of(uint64_t seed, size_t max)
{
	const uint64_t hash = (seed ^ seed >> 33) * 0x9e3779b97f4a7c15 >> 16;

	return (hash >> 24) % 256 ? hash % access_max() >> (hash >> 32) % 19 : hash % max;
}

/* A survivor's are resident at once, so that their use does not look like a leak. */
static void *buffer(size_t size)
{
	void *memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | (rank < SURVIVORS ? MAP_POPULATE : 0), -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

static bool is_idle(const struct contact *contact)
{
	FOR_EACH(operation, contact->operations)
	if (operation->step)
		return false;
	return true;
}

/* False unless the contact is with the other's present life. */
static bool renew(unsigned other)
{
	struct contact *contact = &contacts[other];
	const uint32_t life = board->ranks[other].ready_life;

	if (life != contact->life) {
		const struct card card = board->ranks[other].cards[life % 2];

		if (life != board->ranks[other].life || !is_idle(contact))
			return false;
		if (contact->life)
			OK(fi_av_remove(self->av, &contact->address, 1, 0));
		contact->life = life;
		contact->region = card.region;
		contact->address = insert_name(self->av, card.name);
		contact->knows_sum = false;
		memset(contact->sent, 0, sizeof(contact->sent));
	}
	return life == board->ranks[other].life;
}

static void start_send(struct operation *operation)
{
	static const uint64_t flags[] = {0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
	const enum stream stream = roll(2) ? TAGGED : PLAIN_MESSAGES;
	struct contact *contact = operation->contact;
	const uint64_t label = next_label(contact, stream);
	const size_t size = size_of(label, message_max());
	const bool injects = size <= INJECT_MAX && roll(2);
	struct iovec parts[4];
	const struct message message = {
		.parts = parts,
		.part_count = roll(2) ? 1 : 1 + roll(COUNT(parts)),
		.tag = stream == TAGGED ? label : UNTAGGED,
		.cq_data = label,
		.flags = FI_REMOTE_CQ_DATA | (injects ? FI_INJECT : flags[roll(COUNT(flags))]),
		.context = operation,
	};

	/* Only the first has a buffer for the longest. */
	if (size > access_max() && operation != contact->operations)
		return;
	contact->sent[stream]++;
	operation->step = SENDING;
	fill_pattern(operation->data, size, label);
	split(operation->data, size, parts, message.part_count);
	POST(try_send(self->ep, contact->address, &message));
	if (injects)
		memset(operation->data, 0, size);
}

static void start_access(struct operation *operation, enum step step)
{
	static const uint64_t one = 1;
	struct contact *contact = operation->contact;
	/* By parity, since a dead process's last access may land after its successor's first. */
	const uint64_t plot =
		contact->region.address + (2 * rank + contacts[rank].life % 2) * plot_size();
	const uint64_t bytes = plot + offsetof(struct plot, bytes), key = contact->region.key;
	const fi_addr_t to = contact->address;
	struct fid_ep *ep = self->ep;

	operation->step = step;
	if (step == WRITING) {
		operation->seed = 1 + roll(1 << 27);
		operation->size = size_of(operation->seed, access_max());
		fill_pattern(operation->data, operation->size, operation->seed);
	}
	if (step == WRITING && operation->seed % 2) {
		POST(fi_write(ep, operation->data, operation->size, NULL, to, bytes, key,
			      operation));
	} else if (step == WRITING) {
		const uint64_t label = next_label(contact, WRITE_NOTICES);

		contact->sent[WRITE_NOTICES]++;
		POST(fi_writedata(ep, operation->data, operation->size, NULL, label, to, bytes, key,
				  operation));
	} else if (step == CLEARING) {
		operation->seed = 0;
		POST(fi_atomic(ep, operation->data, operation->size, NULL, to, bytes, key, FI_UINT8,
			       FI_BXOR, operation));
	} else if (step == READING) {
		memset(operation->data, operation->seed ? 0 : 1, operation->size);
		POST(fi_read(ep, operation->data, operation->size, NULL, to, bytes, key,
			     operation));
	} else if (step == FETCHING) {
		POST(fi_fetch_atomic(ep, &one, 1, NULL, &contact->old, NULL, to, plot, key,
				     FI_UINT64, FI_SUM, operation));
	} else if (step == ADDING) {
		POST(fi_atomic(ep, &one, 1, NULL, to, plot, key, FI_UINT64, FI_SUM, operation));
	} else {
		operation->seed = contact->sum + 1;
		POST(fi_compare_atomic(ep, &operation->seed, 1, NULL, &contact->sum, NULL,
				       &contact->old, NULL, to, plot, key, FI_UINT64, FI_CSWAP,
				       operation));
	}
}

static void start_any(struct contact *contact)
{
	static const enum step steps[] = {WRITING, WRITING, FETCHING, ADDING, SWAPPING};
	const unsigned choice = roll(2) ? SENDS : roll(SENDS);
	struct operation *operation = &contact->operations[choice];

	if (operation->step)
		return;
	if (choice < SENDS)
		start_send(operation);
	else
		start_access(operation, contact->knows_sum ? steps[roll(COUNT(steps))] : FETCHING);
}

static void finish(struct operation *operation, const struct fi_cq_err_entry *entry)
{
	struct contact *contact = operation->contact;
	const enum step step = operation->step;

	assert_int_not_equal(step, NONE);
	operation->step = NONE;
	board->accesses += step != SENDING && !entry->err;
	board->errors += entry->err != 0;
	if (entry->err) {
		if (contact->life == board->ranks[contact - contacts].life)
			fail_msg("step %d from rank %u to the living rank %td failed: %s", step,
				 rank, contact - contacts, (const char *)entry->err_data);
	} else if (step == WRITING && operation->size && operation->size <= ATOMIC_MAX && roll(2)) {
		start_access(operation, CLEARING);
	} else if (step == WRITING || step == CLEARING) {
		start_access(operation, READING);
	} else if (step == READING && operation->seed) {
		assert_pattern(operation->data, operation->size, operation->seed);
	} else if (step == READING) {
		assert_blank(operation->data, operation->size);
	} else if (step == ADDING) {
		contact->sum++;
	} else if (step != SENDING) {
		assert_true(!contact->knows_sum || contact->old == contact->sum);
		contact->sum = contact->old + 1;
		contact->knows_sum = true;
	}
}

static void check_arrival(enum stream stream, const struct fi_cq_err_entry *entry)
{
	const uint64_t label = entry->data, sender = label >> 60, life = label >> 36 & 0xffffff;

	assert_in_range(sender, 0, RANKS - 1);
	uint64_t *expected = &contacts[sender].expected[stream];
	const uint64_t first = label_of(sender, life, 0);

	/* A dead process's last messages may come after its successor's first. */
	if (first > *expected)
		*expected = first;
	if (first >> 36 == *expected >> 36)
		assert_int_equal(label, (*expected)++);
	if (entry->err)
		assert_int_not_equal(life, board->ranks[sender].life);
}

/* Completed sends may be lost only with a life that has ended. */
static void check_loss(const struct fi_cq_err_entry *entry)
{
	for (unsigned other = 0; other < RANKS; other++) {
		const uint32_t life = board->ranks[other].ready_life;
		char name[OL_NAME_TEXT_MAX];

		fi_av_straddr(self->av, board->ranks[other].cards[life % 2].name, name,
			      &(size_t){sizeof(name)});
		if (life == board->ranks[other].life)
			assert_null(strstr(entry->err_data, name + strlen("onload://")));
	}
	board->errors++;
}

static void post_slot(enum stream stream, struct slot *slot)
{
	slot->entry.op_context = NULL;
	RECEIVE(self, slot->data, message_max(), .tag = stream == TAGGED ? 0 : UNTAGGED,
		.ignore = UINT64_MAX, .context = slot);
}

static void check_inbox(enum stream stream)
{
	struct inbox *inbox = &inboxes[stream];

	for (struct slot *slot; (slot = &inbox->slots[inbox->oldest])->entry.op_context;) {
		const struct fi_cq_err_entry *entry = &slot->entry;

		check_arrival(stream, entry);
		if (!entry->err) {
			assert_int_equal(entry->tag, stream == TAGGED ? entry->data : 0);
			assert_int_equal(entry->len, size_of(entry->data, message_max()));
			assert_pattern(slot->data, entry->len, entry->data);
			board->messages++;
		}
		post_slot(stream, slot);
		inbox->oldest = (inbox->oldest + 1) % RECEIVES;
	}
}

static void take_completions(void)
{
	struct completion done;
	unsigned count = 0;

	for (; count < 8 && read_completion(self->cq, &done); count++) {
		if (done.entry.flags & FI_RECV)
			((struct slot *)done.entry.op_context)->entry = done.entry;
		else if (done.entry.op_context)
			finish(done.entry.op_context, &done.entry);
		else if (done.entry.err)
			check_loss(&done.entry);
		else
			check_arrival(WRITE_NOTICES, &done.entry);
	}
	check_inbox(TAGGED);
	check_inbox(PLAIN_MESSAGES);
	if (!count)
		pause_us(200);
}

static void meet_all(unsigned meeting)
{
	for (board->ended++; HERE(board->ended < meeting * RANKS);)
		take_completions();
}

/* All that the living have sent each other must arrive. */
static void drain(void)
{
	for (unsigned other = 0; other < RANKS; other++) {
		const struct contact *contact = &contacts[other];

		while (!HERE(is_idle(contact)))
			take_completions();
		for (enum stream stream = 0; stream < STREAMS; stream++)
			if (contact->life == board->ranks[other].life && contact->sent[stream])
				board->ranks[rank].sent[other][stream] =
					next_label(contact, stream);
	}
	meet_all(1);
	for (unsigned other = 0; other < RANKS; other++)
		for (enum stream stream = 0; stream < STREAMS; stream++)
			while (HERE(contacts[other].expected[stream] <
				    board->ranks[other].sent[rank][stream]))
				take_completions();
	meet_all(2);
}

/* Beside shm, two ranks use udp, so that the others serve two links at once. */
static void open_self(void)
{
	const bool mixes = configuration.link == FI_ONLOAD_LINK_SHM;
	const bool has_packets = mixes ? rank % 4 == 1 : configuration.link != FI_ONLOAD_LINK_RC;

	if (has_packets)
		setenv("FI_ONLOAD_PIPELINE", "ordered,fault(loss=1%,duplicate=1%,damage=1%)", 1);
	if (getenv("CHAOS_CABLES"))
		self = PEER(.links = "rc,ud,udp");
	else
		self = PEER(.links = !mixes ? NULL : has_packets ? "udp" : "shm,udp");
}

static void make_buffers(void)
{
	for (struct contact *contact = contacts; contact < contacts + RANKS; contact++)
		for (unsigned i = 0; i <= SENDS; i++)
			contact->operations[i] = (struct operation){
				contact, .data = buffer(i ? access_max() : message_max())};
	for (enum stream stream = 0; stream < COUNT(inboxes); stream++) {
		for (unsigned i = 0; i < RECEIVES; i++) {
			inboxes[stream].slots[i].data = buffer(message_max());
			post_slot(stream, &inboxes[stream].slots[i]);
		}
	}
}

static const struct ol_stats_area *find_counters(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t address = 0;

	assert_non_null(maps);
	for (char line[512]; !address && fgets(line, sizeof(line), maps);)
		if (strstr(line, OL_STATS_FILE_NAME))
			address = strtoul(line, NULL, 16);
	fclose(maps);
	assert_int_not_equal(address, 0);
	return (const struct ol_stats_area *)address;
}

/* Spare packet buffers are kept, up to a limit, and would hide a leak of the rest. */
static void publish_heap(void)
{
	static const struct ol_stats_area *counters;
	static size_t buffers_at_first;

	if (!counters) {
		counters = find_counters();
		buffers_at_first = counters->endpoints[0].buffer_bytes;
	}
	const size_t buffers = counters->endpoints[0].buffer_bytes - buffers_at_first;

	board->ranks[rank].heap = heap_in_use() - (configuration.verbs ? 0 : buffers);
	board->ranks[rank].buffers = buffers;
}

void live(int socket)
{
	const size_t region_size = plot_size() * 2 * RANKS;
	const uint32_t life = contacts[rank].life = own_life;
	struct card *card = &board->ranks[rank].cards[life % 2];

	open_self();
	make_buffers();
	card->region = expose_memory(self, buffer(region_size), region_size, REMOTE_ACCESS);
	OK(fi_getname(&self->ep->fid, card->name, &(size_t){NAME_BYTES}));
	if (board->watching)
		publish_heap();
	board->ranks[rank].ready_life = life;
	for (unsigned turn = 0; !board->ending; turn++) {
		const unsigned other = roll(RANKS);

		if (other != rank && renew(other))
			start_any(&contacts[other]);
		take_completions();
		if (board->watching && turn % 256 == 0)
			publish_heap();
	}
	drain();
	assert_in_range(count_entries("/proc/self/fd"), 0, 64);
	assert_in_range(heap_in_use(), 0, 64 << 20);
	/* A receive may still be matched by a dead process's last message. */
	_exit(0);
}
