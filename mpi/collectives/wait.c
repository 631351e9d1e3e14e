/*
 * MPI's waits and tests. The MPI learns that a collective has ended only when this library polls,
 * so while any is pending a wait becomes a loop of tests.
 */
#include "mpi/collectives/operation.h"

OL_INLINE bool is_any_pending(void)
{
	return atomic_load_explicit(&operations_pending, memory_order_acquire);
}

/* False once none is left, and the MPI can wait by itself. */
OL_INLINE bool poll_pending(void)
{
	library_bind();
	if (ol_likely(!is_any_pending()))
		return false;
	operations_poll();
	return is_any_pending();
}

WRAPPER(Wait, (void *request, void *status))
{
	for (int done = 0; poll_pending();) {
		const int error = mpi.Test(request, &done, status);

		if (error || done)
			return error;
	}
	return mpi.Wait(request, status);
}

WRAPPER(Waitall, (int count, void *requests, void *statuses))
{
	for (int done = 0; poll_pending();) {
		const int error = mpi.Testall(count, requests, &done, statuses);

		if (error || done)
			return error;
	}
	return mpi.Waitall(count, requests, statuses);
}

WRAPPER(Waitany, (int count, void *requests, int *index, void *status))
{
	for (int done = 0; poll_pending();) {
		const int error = mpi.Testany(count, requests, index, &done, status);

		if (error || done)
			return error;
	}
	return mpi.Waitany(count, requests, index, status);
}

WRAPPER(Waitsome, (int count, void *requests, int *done, int *indices, void *statuses))
{
	while (poll_pending()) {
		const int error = mpi.Testsome(count, requests, done, indices, statuses);

		if (error || *done)
			return error;
	}
	return mpi.Waitsome(count, requests, done, indices, statuses);
}

#define TEST(name, count)                                                                          \
	WRAPPER(name, (LIST_##count(word, )))                                                      \
	{                                                                                          \
		static void *_Atomic own;                                                          \
                                                                                                   \
		poll_pending();                                                                    \
		return CALL_OWN(name, (LIST_##count(, )));                                         \
	}

TEST(Test, 3)
TEST(Testall, 4)
TEST(Testany, 5)
TEST(Testsome, 5)
TEST(Request_get_status, 3)
TEST(Request_get_status_all, 4)
TEST(Request_get_status_any, 5)
TEST(Request_get_status_some, 5)
