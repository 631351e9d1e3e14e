/* Checks what an endpoint's calls return and what its buffers hold. */
#include <stdlib.h>
#include <string.h>

#include "rank.h"
#include "support.h"

void check(ssize_t result, const char *call)
{
	if (result == -FI_ENODATA || result == -FI_ENOSYS || result == -FI_EOPNOTSUPP)
		give_up(STATUS_UNSUPPORTED, "%s: %s", call, fi_strerror((int)-result));
	if (result < 0)
		give_up(STATUS_FAILED, "%s: %s", call, fi_strerror((int)-result));
}

void endpoint_poll_failed(struct endpoint *endpoint, ssize_t result)
{
	struct fi_cq_err_entry entry = {0};

	if (result == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	if (result == -FI_EAVAIL && fi_cq_readerr(endpoint->cq, &entry, 0) > 0)
		give_up(STATUS_FAILED, "an operation failed: %s", fi_strerror(abs(entry.err)));
	check(result, "fi_cq_read");
}

void endpoint_refused(struct endpoint *endpoint, ssize_t result, const char *call)
{
	if (result != -FI_EAGAIN)
		check(result, call);
	endpoint_poll(endpoint);
	endpoint_check_patience(endpoint);
}

void endpoint_check_patience(struct endpoint *endpoint)
{
	if (!endpoint->peer_away)
		return;
	if (endpoint->awaited_context != endpoint->next_context) {
		endpoint->awaited_context = endpoint->next_context;
		endpoint->deadline = ol_now() + PATIENCE;
	} else if (ol_now() > endpoint->deadline) {
		give_up(STATUS_STALLED, "waits for the target to call the provider");
	}
}

void endpoint_wipe(struct endpoint *endpoint)
{
	if (endpoint->incoming)
		memset(endpoint->incoming, 0, endpoint->slots * endpoint->stride);
}

void endpoint_verify(const struct endpoint *endpoint)
{
	for (size_t i = 0; i < endpoint->slots; i++)
		if (memcmp(endpoint->incoming + endpoint_slot(endpoint, i), endpoint->outgoing,
			   endpoint->size) != 0)
			give_up(STATUS_FAILED, "wrong data arrived");
}
