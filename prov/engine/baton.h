/*
 * The baton: whoever holds it owns a domain's state.
 *
 * It is a biased lock. While `shared` is clear, the one application thread enters with plain
 * stores, and the engine pays for both sides' ordering with membarrier when it sets `shared`.
 * From then on everyone uses the mutex, until the caller, holding it, clears `shared` again.
 *
 * A control call may come from any thread, so it is a visitor: it sets `shared` as the engine does,
 * and keeps it set until it leaves. Meanwhile it takes and gives the baton like any caller.
 *
 * tests/model/handover.pml checks this with store buffers modelled.
 */
#ifndef OL_ENGINE_BATON_H
#define OL_ENGINE_BATON_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/debug.h"

struct ol_baton {
	atomic_bool shared;
	atomic_bool caller_inside; /* holding it by bias; only the caller writes this */
	bool locked;		   /* holding it by the mutex; only the holder touches this */
	bool may_bias;
	atomic_uint visitors;
	atomic_uint callers_waiting; /* the engine stands back for them */
	pthread_mutex_t mutex;
	pthread_t holder; /* kept only in a debug build; 0: nobody */
};

#define ol_assert_baton(baton) ol_assert(pthread_equal((baton)->holder, pthread_self()))

OL_INLINE void ol_baton_note_taken(struct ol_baton *baton)
{
	ol_assert(!baton->holder);
	if (OL_DEBUG)
		baton->holder = pthread_self();
}

OL_INLINE void ol_baton_note_given(struct ol_baton *baton)
{
	ol_assert_baton(baton);
	if (OL_DEBUG)
		baton->holder = 0;
}

/* `one_caller`: the application promises that only visitors overlap with its other calls. */
void ol_baton_init(struct ol_baton *baton, bool one_caller, bool engine);
void ol_baton_destroy(struct ol_baton *baton);
bool ol_baton_lock(struct ol_baton *baton, bool patient);

/* Around a control call, without the baton. */
void ol_baton_begin_visit(struct ol_baton *baton);
void ol_baton_end_visit(struct ol_baton *baton);

/* For the engine. Never waits; release with ol_baton_put_down. */
bool ol_baton_seize(struct ol_baton *baton);
void ol_baton_put_down(struct ol_baton *baton);

/* Takes back a baton that was put down, if no caller can have biased it since. */
void ol_baton_pick_up(struct ol_baton *baton);

OL_INLINE bool ol_baton_enter_biased(struct ol_baton *baton)
{
	/* With several callers `shared` is always set, and none may write `caller_inside`. */
	if (ol_unlikely(atomic_load_explicit(&baton->shared, memory_order_relaxed)))
		return false;
	atomic_store_explicit(&baton->caller_inside, true, memory_order_relaxed);
	/* The engine's membarrier turns this into a full fence. */
	atomic_signal_fence(memory_order_seq_cst);
	if (ol_likely(!atomic_load_explicit(&baton->shared, memory_order_acquire))) {
		ol_baton_note_taken(baton);
		return true;
	}
	atomic_store_explicit(&baton->caller_inside, false, memory_order_release);
	return false;
}

/* For a post: spins briefly, then sleeps. */
OL_INLINE void ol_baton_take(struct ol_baton *baton)
{
	if (!ol_baton_enter_biased(baton))
		ol_baton_lock(baton, true);
}

/* For a poll: spins briefly, then gives up. */
OL_INLINE bool ol_baton_try(struct ol_baton *baton)
{
	return ol_baton_enter_biased(baton) || ol_baton_lock(baton, false);
}

OL_INLINE void ol_baton_give(struct ol_baton *baton)
{
	/*
	 * The test is not of `caller_inside`, which a visitor may see set by a caller that is
	 * backing out.
	 */
	if (ol_likely(!baton->locked)) {
		ol_baton_note_given(baton);
		atomic_store_explicit(&baton->caller_inside, false, memory_order_release);
	} else {
		ol_baton_put_down(baton);
	}
}

/* A caller that holds the baton drops its bias, which spares the engine a membarrier. */
static inline void ol_baton_share(struct ol_baton *baton)
{
	atomic_store_explicit(&baton->shared, true, memory_order_release);
}

/* A caller that holds the baton takes its bias back, unless there is a visitor. */
void ol_baton_bias(struct ol_baton *baton);

#endif
