#include "mpi/collectives/communicator.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int attribute;
static struct communicator *world;
static pthread_mutex_t join_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ol_list joined = {&joined, &joined};

/* SplitMix64's step. */
static uint64_t mix(uint64_t value)
{
	value += 0x9e3779b97f4a7c15;
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static struct members *make_members(int count, int rank)
{
	struct members *members = allocate(1, sizeof(*members) + (size_t)count * sizeof(int));

	members->count = count;
	members->rank = rank;
	return members;
}

static struct communicator *make_record(struct members *members, uint64_t key)
{
	struct communicator *record = allocate(1, sizeof(*record));

	members->holds++;
	record->members = members;
	record->key = key;
	return record;
}

/* All ranks duplicate a communicator in the same order, so they need not ask each other for a key.
 */
static int copy_record(handle parent, int key, void *state, void *value, void **copy, int *copied)
{
	struct communicator *record = value;

	*copy = make_record(record->members, mix(record->key ^ mix(++record->duplicates)));
	*copied = 1;
	return 0;
}

/* With the lock. */
static void leave_group(struct communicator *record)
{
	if (!record->group)
		return;
	fi_close(&record->group->fid);
	record->group = NULL;
	ol_list_unlink(&record->node);
}

static int delete_record(handle communicator, int key, void *value, void *state)
{
	struct communicator *record = value;

	pthread_mutex_lock(&join_lock);
	leave_group(record);
	pthread_mutex_unlock(&join_lock);
	if (!--record->members->holds)
		free(record->members);
	free(record);
	return 0;
}

void communicators_open(int ranks)
{
	struct members *members = make_members(ranks, library.rank);

	for (int rank = 0; rank < ranks; rank++)
		members->addresses[rank] = rank;
	world = make_record(members, 0);
	if (mpi.Comm_create_keyval(copy_record, delete_record, &attribute, NULL) ||
	    mpi.Comm_set_attr(mpi.world, attribute, world))
		give_up("--collectives cannot keep an attribute");
}

void communicators_close(void)
{
	pthread_mutex_lock(&join_lock);
	ol_list_for_each_safe(node, &joined)
		leave_group(ol_container_of(node, struct communicator, node));
	pthread_mutex_unlock(&join_lock);
}

struct communicator *communicator_of(handle communicator)
{
	struct communicator *record;
	int found = 0;

	communicator &= mpi.handle_mask;
	if (!library.active || !communicator || communicator == mpi.no_communicator)
		return NULL;
	if (communicator == mpi.world)
		return world;
	return !mpi.Comm_get_attr(communicator, attribute, &record, &found) && found ? record
										     : NULL;
}

fi_addr_t communicator_group(struct communicator *communicator)
{
	if (ol_unlikely(!communicator->group)) {
		pthread_mutex_lock(&join_lock);
		communicator->group =
			endpoint_join(communicator->members->addresses,
				      communicator->members->count, communicator->key);
		ol_list_append(&joined, &communicator->node);
		pthread_mutex_unlock(&join_lock);
	}
	return fi_mc_addr(communicator->group);
}

/* Gives a new communicator its record. Its first rank's count of those makes the key. */
static void adopt(handle communicator)
{
	static atomic_int adopted;
	const int own[2] = {library.rank, ++adopted};
	int count = 0;
	int rank = 0;

	mpi.Comm_size(communicator, &count);
	mpi.Comm_rank(communicator, &rank);
	int(*all)[2] = allocate((size_t)count, sizeof(own));
	struct members *members = make_members(count, rank);

	if (mpi.Allgather(own, sizeof(own), mpi.byte, all, sizeof(own), mpi.byte, communicator))
		give_up("--collectives cannot learn a new communicator's ranks");
	for (int i = 0; i < count; i++)
		members->addresses[i] = all[i][0];
	if (mpi.Comm_set_attr(
		    communicator, attribute,
		    make_record(members, mix((uint64_t)all[0][0] << 32 | (uint32_t)all[0][1]))))
		give_up("--collectives cannot keep an attribute");
	free(all);
}

/* `made` is the place of a constructor's result. */
static int constructed(int error, word parent, const void *made)
{
	handle communicator = 0;

	if (error || !communicator_of((handle)parent))
		return error;
	memcpy(&communicator, made, mpi.handle_size);
	if (communicator != mpi.no_communicator)
		adopt(communicator);
	return 0;
}

/* Each takes its parent first, and its result after `count` other arguments. */
#define CONSTRUCTOR(name, count)                                                                   \
	WRAPPER(name, (LIST_##count(word, ), void *made))                                          \
	{                                                                                          \
		static void *_Atomic own;                                                          \
                                                                                                   \
		return constructed(CALL_OWN(name, (LIST_##count(, ), made)), a0, made);            \
	}

CONSTRUCTOR(Cart_create, 5)
CONSTRUCTOR(Cart_sub, 2)
CONSTRUCTOR(Comm_create, 2)
CONSTRUCTOR(Comm_create_group, 3)
CONSTRUCTOR(Comm_split, 3)
CONSTRUCTOR(Comm_split_type, 4)
CONSTRUCTOR(Dist_graph_create, 8)
CONSTRUCTOR(Dist_graph_create_adjacent, 9)
CONSTRUCTOR(Graph_create, 5)
