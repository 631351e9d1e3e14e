/* Poll sets. */
#include <stdlib.h>

#include "api/cntr.h"
#include "api/cq.h"
#include "api/unsupported.h"

struct member {
	struct ol_list node;
	struct fid *fid;
	atomic_uint *users;
	uint64_t stamp; /* a counter's, as last reported */
};

struct poll_set {
	struct fid_poll fid;
	struct ol_domain *domain;
	atomic_uint count;
	struct ol_list members; /* under the baton */
};

static struct poll_set *set_of(struct fid *fid)
{
	return ol_container_of(fid, struct poll_set, fid.fid);
}

static bool take_news(struct member *member)
{
	if (member->fid->fclass == FI_CLASS_CQ)
		return ol_cq_has_events(&ol_api_cq(member->fid)->queue);

	const uint64_t before = member->stamp;

	member->stamp = ol_cntr_stamp(ol_cntr(member->fid));
	return member->stamp != before;
}

static int poll_members(struct fid_poll *fid, void **contexts, int room)
{
	struct poll_set *set = set_of(&fid->fid);
	struct ol_list reported;
	int count = 0;

	if (room < 0 || (room && !contexts))
		return ol_fail(FI_EINVAL, "fi_poll needs an array for its contexts");
	ol_progress_poll(&set->domain->proto.progress);
	ol_list_init(&reported);
	ol_domain_enter(set->domain);
	ol_list_for_each_safe(node, &set->members) {
		struct member *member = ol_container_of(node, struct member, node);

		if (count == room || !take_news(member))
			continue;
		contexts[count++] = member->fid->context;
		/*
		 * A member that was reported moves to the back, so that a short array starves none.
		 */
		ol_list_unlink(node);
		ol_list_append(&reported, node);
	}
	ol_list_splice(&set->members, &reported);
	ol_domain_leave(set->domain);
	return count;
}

static int add_member(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
	struct poll_set *set = set_of(&fid->fid);
	const struct ol_waitable *waitable = ol_waitable_of(other);
	const int error = ol_check_flags(flags, 0, "fi_poll_add");

	if (error)
		return error;
	if (!waitable || waitable->domain != set->domain)
		return ol_fail(FI_EINVAL, "a poll set takes its own domain's queues and counters");
	struct member *member = calloc(1, sizeof(*member));
	if (!member)
		return ol_fail_system(ENOMEM, "add to a poll set");
	member->fid = other;
	member->users =
		other->fclass == FI_CLASS_CQ ? &ol_api_cq(other)->users : &ol_cntr(other)->users;
	atomic_fetch_add(member->users, 1);
	atomic_fetch_add(&set->count, 1);
	ol_control_enter(set->domain);
	ol_list_append(&set->members, &member->node);
	ol_control_leave(set->domain);
	return 0;
}

static int remove_member(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
	struct poll_set *set = set_of(&fid->fid);
	struct member *found = NULL;
	const int error = ol_check_flags(flags, 0, "fi_poll_del");

	if (error)
		return error;
	ol_control_enter(set->domain);
	ol_list_for_each(node, &set->members)
		if (ol_container_of(node, struct member, node)->fid == other)
			found = ol_container_of(node, struct member, node);
	if (found)
		ol_list_unlink(&found->node);
	ol_control_leave(set->domain);
	if (!found)
		return ol_fail(FI_EINVAL, "the object is not in the poll set");
	atomic_fetch_sub(found->users, 1);
	atomic_fetch_sub(&set->count, 1);
	free(found);
	return 0;
}

static int close_set(struct fid *fid)
{
	struct poll_set *set = set_of(fid);
	const int error = ol_check_unused(&set->count, "a poll set");

	if (!error) {
		atomic_fetch_sub(&set->domain->users, 1);
		free(set);
	}
	return error;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_set, OL_UNSUPPORTED, OL_UNSUPPORTED);

static struct fi_ops_poll poll_ops = {
	.size = sizeof(struct fi_ops_poll),
	.poll = poll_members,
	.poll_add = add_member,
	.poll_del = remove_member,
};

int ol_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **opened)
{
	const int error = opened ? ol_check_flags(attr ? attr->flags : 0, 0, "fi_poll_open")
				 : ol_fail(FI_EINVAL, "fi_poll_open needs a place for its result");

	if (error)
		return error;
	struct poll_set *set = calloc(1, sizeof(*set));
	if (!set)
		return ol_fail_system(ENOMEM, "open a poll set");
	set->fid = (struct fid_poll){{FI_CLASS_POLL, NULL, &fid_ops}, &poll_ops};
	set->domain = ol_domain(domain);
	ol_list_init(&set->members);
	atomic_fetch_add(&set->domain->users, 1);
	*opened = &set->fid;
	return 0;
}
