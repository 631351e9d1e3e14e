/*
 * Split copies to write another process's memory. The owner is this process, the writer
 * its child.
 */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/shm/private.h"
#include "tests/unit/unit.h"

#define PIECE (64 * OL_KIB)
#define PIECES 16

static const uint64_t proof = 0x70726f6f66;
static struct ol_settings settings;
static struct ol_link_host host = {.settings = &settings};
static struct ol_shm_link shm = {.base.host = &host, .alive_fd = -1};
static struct ol_shm_channel owner;
static struct ol_shm_channel writer;
static char source[PIECES][PIECE];
static char target[PIECES][PIECE];
static const char blank[PIECES][PIECE];

static int set_up(void **state)
{
	struct ol_shm_ring *ring = mmap(NULL, sizeof(*ring), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	owner = (struct ol_shm_channel){.link = &shm, .out = ring};
	writer = (struct ol_shm_channel){.in = ring,
					 .peer_process = getpid(),
					 .peer_proof_address = (uintptr_t)&proof,
					 .peer_proof = proof};
	for (unsigned piece = 0; piece < PIECES; piece++)
		memset(source[piece], 1 + (int)piece, PIECE);
	memset(target, 0, sizeof(target));
	return ring == MAP_FAILED;
}

static bool write_piece(uint32_t split_id, uint32_t piece)
{
	return ol_shm_cma_write(&writer.base, split_id, piece, piece * PIECE, source[piece], PIECE);
}

static void the_two_ends_meet(void **state)
{
	const uint32_t split_id = ol_shm_split_open(&owner.base, target, 4);

	assert_int_equal(ol_shm_split_claim(&owner.base, split_id, 4), OL_PIECE_OURS);
	assert_false(write_piece(split_id, 1));
	assert_true(write_piece(split_id, 0));
	assert_int_equal(ol_shm_split_claim(&owner.base, split_id, 3), OL_PIECE_OURS);
	assert_true(write_piece(split_id, 1));
	assert_true(write_piece(split_id, 2));
	assert_false(write_piece(split_id, 3));
	assert_int_equal(ol_shm_split_claim(&owner.base, split_id, 2), OL_PIECE_WRITTEN);
	assert_memory_equal(target, source, 3 * PIECE);
	assert_memory_equal(target[3], blank, (PIECES - 3) * PIECE);
}

static void an_old_split_id_opens_nothing(void **state)
{
	const uint32_t old = ol_shm_split_open(&owner.base, target, PIECES);

	ol_shm_split_close(&owner.base, old);
	assert_false(write_piece(old, 0));
	for (unsigned i = 0; i < OL_SHM_SPLITS; i++)
		assert_true(ol_shm_split_open(&owner.base, target, PIECES));
	assert_false(ol_shm_split_open(&owner.base, target, PIECES));
	assert_false(write_piece(old, 0));
	assert_memory_equal(target, blank, sizeof(target));
}

static void a_process_without_the_proof_is_not_written_to(void **state)
{
	writer.peer_proof++;
	assert_false(write_piece(ol_shm_split_open(&owner.base, target, PIECES), 0));
	assert_memory_equal(target, blank, sizeof(target));
}

static void a_failed_write_gives_its_piece_back(void **state)
{
	const uint32_t split_id = ol_shm_split_open(&owner.base, (void *)blank, PIECES);

	assert_false(write_piece(split_id, 0));
	assert_int_equal(ol_shm_split_claim(&owner.base, split_id, 0), OL_PIECE_OURS);
}

static void a_claim_that_is_never_written_spoils_only_its_place(void **state)
{
	const uint32_t split_id = ol_shm_split_open(&owner.base, target, PIECES);
	struct ol_shm_split *split = &owner.out->splits[split_id % OL_SHM_SPLITS];

	owner.peer_process = fork();
	if (!owner.peer_process)
		_exit(pause());
	split->state++;
	split->targets[0] = (struct iovec){target, PIECE};
	split->targets[1] = (struct iovec){(void *)&split->written, 1};
	assert_int_equal(ol_shm_split_claim(&owner.base, split_id, 0), OL_PIECE_CLAIMED);
	/* A writer that runs may be inside its call, and is waited for without blocking. */
	assert_false(ol_shm_split_close(&owner.base, split_id));
	kill(owner.peer_process, SIGSTOP);
	waitpid(owner.peer_process, NULL, WUNTRACED);
	assert_true(ol_shm_split_close(&owner.base, split_id));
	kill(owner.peer_process, SIGKILL);
	waitpid(owner.peer_process, NULL, 0);
	/* The writer goes on at last. */
	assert_int_equal(process_vm_writev(getpid(), &(struct iovec){source, PIECE + 1}, 1,
					   split->targets, 2, 0),
			 -1);
	assert_memory_equal(target, blank, sizeof(target));
	assert_int_equal(split->written, 0);

	const uint32_t next = ol_shm_split_open(&owner.base, target, PIECES);
	assert_int_not_equal(next % OL_SHM_SPLITS, split_id % OL_SHM_SPLITS);
	assert_true(write_piece(next, 0));
}

static _Noreturn void write_for_ever(const _Atomic uint32_t *split_id)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;) {
		const uint32_t seen = *split_id;

		for (uint32_t piece = 0; piece < PIECES && write_piece(seen, piece);)
			piece++;
		while (*split_id == seen)
			sched_yield();
	}
}

static void nothing_lands_after_a_dismissal(void **state)
{
	_Atomic uint32_t *split_id = &owner.out->head;
	const pid_t child = fork();

	assert_true(child >= 0);
	if (!child) {
		while (!*split_id)
			sched_yield();
		write_for_ever(split_id);
	}
	/* For Yama, which otherwise lets only a parent reach into a child. */
	prctl(PR_SET_PTRACER, child);
	for (int round = 0; round < 100; round++) {
		const uint32_t issued = ol_shm_split_open(&owner.base, target, PIECES);
		const struct ol_shm_split *split = &owner.out->splits[issued % OL_SHM_SPLITS];
		const unsigned wanted = 1 + below(PIECES / 2);

		*split_id = issued;
		while (split->written < wanted)
			sched_yield();
		while (!ol_shm_split_close(&owner.base, issued))
			sched_yield();
		assert_memory_equal(target, source, wanted * PIECE);
		memset(target, 0, sizeof(target));
		usleep(100);
		assert_memory_equal(target, blank, sizeof(target));
	}
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(the_two_ends_meet, set_up),
		cmocka_unit_test_setup(an_old_split_id_opens_nothing, set_up),
		cmocka_unit_test_setup(a_process_without_the_proof_is_not_written_to, set_up),
		cmocka_unit_test_setup(a_failed_write_gives_its_piece_back, set_up),
		cmocka_unit_test_setup(a_claim_that_is_never_written_spoils_only_its_place, set_up),
		cmocka_unit_test_setup(nothing_lands_after_a_dismissal, set_up),
	};

	alarm(120);
	return cmocka_run_group_tests_name("cross", tests, NULL, NULL);
}
