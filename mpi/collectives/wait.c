/*
 * MPI's waits and tests. The MPI learns that a collective has ended only when this library polls,
 * so while any is pending a wait becomes a loop of tests.
 */
#include "mpi/collectives/operation.h"
#include "mpi/collectives/status.h"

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

#define TEST(name, count, stand_in)                                                                \
	WRAPPER(name, (LIST_##count(word, )))                                                      \
	{                                                                                          \
		static void *_Atomic own;                                                          \
                                                                                                   \
		poll_pending();                                                                    \
		return CALL_OWN_OR(name, stand_in, (LIST_##count(, )));                            \
	}

TEST(Test, 3, NULL)
TEST(Testall, 4, NULL)
TEST(Testany, 5, NULL)
TEST(Testsome, 5, NULL)
TEST(Request_get_status, 3, NULL)
TEST(Request_get_status_all, 4, status_of_all)
TEST(Request_get_status_any, 5, status_of_any)
TEST(Request_get_status_some, 5, status_of_some)
