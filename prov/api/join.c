/* An endpoint's groups, which libfabric calls multicast groups. */
#include <stdlib.h>

#include "api/av_set.h"
#include "api/collective.h"
#include "api/unsupported.h"

struct membership {
	struct fid_mc fid;
	struct ol_entry entry;
	struct ol_endpoint *endpoint;
	struct ol_group *group;
};

int ol_collectives_open(struct ol_endpoint *endpoint)
{
	struct ol_collectives *collectives = calloc(1, sizeof(*collectives));
	const int error = collectives ? ol_coll_open(&collectives->coll, endpoint->proto)
				      : ol_fail_system(ENOMEM, "enable collectives");

	if (error) {
		free(collectives);
		return error;
	}
	ol_table_init(&collectives->groups);
	endpoint->collectives = collectives;
	return 0;
}

void ol_collectives_close(struct ol_endpoint *endpoint)
{
	ol_coll_close(&endpoint->collectives->coll);
	ol_table_destroy(&endpoint->collectives->groups);
	free(endpoint->collectives);
}

struct ol_group *ol_group_at(const struct ol_endpoint *endpoint, fi_addr_t address)
{
	const struct membership *membership = ol_entry_of(
		ol_table_find(&endpoint->collectives->groups, address), struct membership);

	return membership ? membership->group : NULL;
}

/* Collectives that are running go on, and report as usual. */
static int leave(struct fid *fid)
{
	struct membership *membership = ol_container_of(fid, struct membership, fid.fid);
	struct ol_endpoint *endpoint = membership->endpoint;

	ol_control_enter(endpoint->domain);
	ol_table_remove(&endpoint->collectives->groups, &membership->entry);
	ol_coll_silence(&endpoint->collectives->coll, membership);
	ol_group_release(membership->group);
	ol_control_leave(endpoint->domain);
	ol_eq_forget(endpoint->eq, fid);
	atomic_fetch_sub(&endpoint->users, 1);
	free(membership);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(leave, OL_UNSUPPORTED, OL_UNSUPPORTED);

static void report_join(const struct ol_coll_request *request, int error, struct ol_err_data *cause)
{
	struct membership *membership = request->owner;
	const struct fi_eq_entry entry = {&membership->fid.fid, membership->fid.fid.context, 0};

	if (error)
		ol_eq_post_error(membership->endpoint->eq, &membership->fid.fid, error,
				 cause ? cause->bytes : NULL, cause ? cause->size : 0);
	else
		ol_eq_post(membership->endpoint->eq, FI_JOIN_COMPLETE, &entry, sizeof(entry));
	free(cause);
}

/* With the baton. If the application manages the membership, the join is local; else it is a
 * barrier. */
static int enter_group(struct membership *membership, const struct ol_av_set *set, bool is_local)
{
	struct ol_collectives *collectives = membership->endpoint->collectives;
	const struct ol_coll_request barrier = {
		.plan.kind = FI_BARRIER, .owner = membership, .report = report_join};
	int error = ol_group_open(&collectives->coll, set->addresses, set->count,
				  (struct iovec){(void *)set->key, set->key_length},
				  &membership->group);

	if (error)
		return error;
	membership->fid.fi_addr = membership->entry.key = ++collectives->last_address;
	if (is_local) {
		report_join(&barrier, 0, NULL);
	} else if ((error = ol_coll_post(membership->group, &barrier))) {
		ol_group_release(membership->group);
		return error;
	}
	ol_table_add(&collectives->groups, &membership->entry);
	return 0;
}

static int check_join(const struct ol_endpoint *endpoint, const struct fi_collective_addr *address,
		      uint64_t flags, const void *opened)
{
	if (!(flags & FI_COLLECTIVE))
		return ol_fail(FI_ENOSYS,
			       "there is no multicast; fi_join is only for FI_COLLECTIVE");
	if (!endpoint->collectives)
		return ol_fail(FI_EOPNOTSUPP,
			       "a join needs a plain, enabled endpoint with FI_COLLECTIVE");
	if (!endpoint->eq)
		return ol_fail(FI_ENOEQ, "a join needs an endpoint with an event queue");
	const struct ol_av_set *set = address ? ol_av_set(address->set) : NULL;

	if (!set || !opened || set->av != endpoint->av || !set->count)
		return ol_fail(FI_EINVAL, "a join needs members from the endpoint's address "
					  "vector, and a place for its result");
	return ol_check_flags(flags, FI_COLLECTIVE | FI_SEND | FI_RECV, "fi_join_collective");
}

int ol_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **opened,
	    void *context)
{
	struct ol_endpoint *endpoint = ol_ep(fid)->endpoint;
	const struct fi_collective_addr *parent = address;
	int error = check_join(endpoint, parent, flags, opened);

	if (error)
		return error;
	struct membership *membership = malloc(sizeof(*membership));

	if (!membership)
		return ol_fail_system(ENOMEM, "join a group");
	*membership = (struct membership){.fid.fid = {FI_CLASS_MC, context, &fid_ops},
					  .endpoint = endpoint};
	ol_control_enter(endpoint->domain);
	error = enter_group(membership, ol_av_set(parent->set),
			    parent->coll_addr == FI_ADDR_NOTAVAIL);
	ol_control_leave(endpoint->domain);
	if (error) {
		free(membership);
		return error;
	}
	atomic_fetch_add(&endpoint->users, 1);
	*opened = &membership->fid;
	return 0;
}
