#include "engine/baton.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/checkers.h"
#include "base/clock.h"
#include "base/log.h"

/* Longer than one pass, so that a caller outlasts any holder that is running. */
#define SPIN_TIME (20 * OL_US)

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

void ol_baton_init(struct ol_baton *baton, bool one_caller, bool engine)
{
	baton->locked = false;
	baton->holder = 0;
	baton->may_bias = one_caller && !ol_atomics_are_unseen();
	if (baton->may_bias && !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {
		ol_info("membarrier is not available, so every call takes a lock");
		baton->may_bias = false;
	}
	atomic_init(&baton->shared, !baton->may_bias);
	atomic_init(&baton->caller_inside, false);
	atomic_init(&baton->visitors, 0);
	atomic_init(&baton->callers_waiting, 0);
	pthread_mutex_init(&baton->mutex, NULL);
}

void ol_baton_destroy(struct ol_baton *baton)
{
	pthread_mutex_destroy(&baton->mutex);
}

static bool lock(struct ol_baton *baton, bool patient)
{
	bool locked = !pthread_mutex_trylock(&baton->mutex);

	if (locked)
		return true;
	atomic_fetch_add_explicit(&baton->callers_waiting, 1, memory_order_relaxed);
	for (const uint64_t until = ol_now() + SPIN_TIME; !locked && ol_now() < until;) {
		ol_cpu_relax();
		locked = !pthread_mutex_trylock(&baton->mutex);
	}
	if (!locked && patient)
		locked = !pthread_mutex_lock(&baton->mutex);
	atomic_fetch_sub_explicit(&baton->callers_waiting, 1, memory_order_relaxed);
	return locked;
}

bool ol_baton_lock(struct ol_baton *baton, bool patient)
{
	if (!lock(baton, patient))
		return false;
	baton->locked = true;
	ol_baton_note_taken(baton);
	return true;
}

/* With the mutex. After this no caller enters by bias, though one may still be inside. */
static void revoke_bias(struct ol_baton *baton)
{
	/* Acquire: if the caller set `shared` itself, its `caller_inside` is visible too. */
	if (!atomic_load_explicit(&baton->shared, memory_order_acquire)) {
		atomic_store(&baton->shared, true);
		membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	}
}

/* Pairs with the release in ol_baton_give. */
static bool caller_is_inside(const struct ol_baton *baton)
{
	return atomic_load_explicit(&baton->caller_inside, memory_order_acquire);
}

void ol_baton_begin_visit(struct ol_baton *baton)
{
	if (!baton->may_bias)
		return;
	lock(baton, true);
	atomic_fetch_add(&baton->visitors, 1);
	revoke_bias(baton);
	pthread_mutex_unlock(&baton->mutex);
	for (const uint64_t until = ol_now() + SPIN_TIME; caller_is_inside(baton);) {
		if (ol_now() < until)
			ol_cpu_relax();
		else
			usleep(20);
	}
}

void ol_baton_end_visit(struct ol_baton *baton)
{
	if (baton->may_bias)
		atomic_fetch_sub(&baton->visitors, 1);
}

bool ol_baton_seize(struct ol_baton *baton)
{
	if (atomic_load_explicit(&baton->callers_waiting, memory_order_relaxed) ||
	    atomic_load_explicit(&baton->caller_inside, memory_order_relaxed) ||
	    pthread_mutex_trylock(&baton->mutex))
		return false;
	revoke_bias(baton);
	if (caller_is_inside(baton)) {
		pthread_mutex_unlock(&baton->mutex);
		return false;
	}
	baton->locked = true;
	ol_baton_note_taken(baton);
	return true;
}

void ol_baton_put_down(struct ol_baton *baton)
{
	ol_baton_note_given(baton);
	baton->locked = false;
	pthread_mutex_unlock(&baton->mutex);
}

void ol_baton_pick_up(struct ol_baton *baton)
{
	pthread_mutex_lock(&baton->mutex);
	baton->locked = true;
	ol_baton_note_taken(baton);
}

void ol_baton_bias(struct ol_baton *baton)
{
	/* Only under the mutex: the engine may be between reading `shared` and `caller_inside`. */
	if (baton->may_bias && baton->locked && !atomic_load(&baton->visitors))
		atomic_store_explicit(&baton->shared, false, memory_order_relaxed);
}
