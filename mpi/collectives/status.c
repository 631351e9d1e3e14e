#include "mpi/collectives/status.h"

#include <string.h>

#include "mpi/collectives/library.h"

struct inquiry {
	int error;
	int ended; /* or inactive */
	bool active;
	_Alignas(size_t) int status[6];
};

/* MPI gives a null or inactive request the empty status. */
static struct inquiry inquire(const void *requests, int index)
{
	struct inquiry found = {0};
	const int *envelope = found.status + mpi.status_source;
	handle request = 0;

	memcpy(&request, (const char *)requests + (size_t)index * mpi.handle_size, mpi.handle_size);
	found.error = mpi.Request_get_status(request, &found.ended, found.status);
	found.active = !found.ended || envelope[0] != mpi.any_source || envelope[1] != ABI_ANY_TAG;
	return found;
}

static void give_status(const struct inquiry *found, void *statuses, int index)
{
	if (statuses != mpi.no_status)
		memcpy((char *)statuses + (size_t)index * mpi.status_size, found->status,
		       mpi.status_size);
}

int status_of_all(int count, const void *requests, int *flag, void *statuses)
{
	*flag = 1;
	for (int i = 0; i < count && *flag; i++) {
		const struct inquiry found = inquire(requests, i);

		if (found.error)
			return found.error;
		*flag = found.ended;
		give_status(&found, statuses, i);
	}
	return 0;
}

int status_of_any(int count, const void *requests, int *index, int *flag, void *status)
{
	*index = ABI_UNDEFINED;
	*flag = 1;
	for (int i = 0; i < count; i++) {
		const struct inquiry found = inquire(requests, i);

		if (found.error)
			return found.error;
		if (found.ended)
			give_status(&found, status, 0);
		if (found.active && (*flag = found.ended)) {
			*index = i;
			break;
		}
	}
	return 0;
}

int status_of_some(int count, const void *requests, int *done, int *indices, void *statuses)
{
	*done = ABI_UNDEFINED;
	for (int i = 0; i < count; i++) {
		const struct inquiry found = inquire(requests, i);

		if (found.error)
			return found.error;
		if (found.active && *done == ABI_UNDEFINED)
			*done = 0;
		if (found.active && found.ended) {
			give_status(&found, statuses, *done);
			indices[(*done)++] = i;
		}
	}
	return 0;
}
