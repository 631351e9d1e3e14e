#include <sodium.h>
#include <stdlib.h>

#include "proto/coll/coll.h"

struct join {
	struct ol_entry entry;
	uint64_t count;
};

static uint64_t mix(uint64_t hash, const void *bytes, size_t length)
{
	const uint64_t key[crypto_shorthash_KEYBYTES / sizeof(hash)] = {hash};

	crypto_shorthash((void *)&hash, length ? bytes : "", length, (const void *)key);
	return hash;
}

/* Equal addresses do not prove one host. A wrong guess costs only time, since all members make it.
 */
static uint64_t host_of(const struct ol_name *name)
{
	return mix(mix(0, name->ip, sizeof(name->ip)), name->gid,
		   name->port ? 0 : sizeof(name->gid));
}

/* Fills in the layout, and hashes the members into `next_tag`. */
static int describe_members(struct ol_group *group, uint32_t size, uint64_t *hosts)
{
	const struct ol_proto_ep *ep = group->coll->ep;
	const uint64_t own_id = ol_peer_id(ep, &ep->host.name);
	uint32_t self = size;

	for (uint32_t member = 0; member < size; member++) {
		const struct ol_name *name =
			ol_av_table_name(ep->av_table, group->addresses[member]);

		if (!name)
			return ol_fail(FI_EINVAL,
				       "address %u of the set is not in the address vector",
				       group->addresses[member]);
		if (name->incarnation == own_id)
			self = member;
		hosts[member] = host_of(name);
		group->next_tag =
			mix(group->next_tag, &name->incarnation, sizeof(name->incarnation));
	}
	if (self == size)
		return ol_fail(FI_EINVAL,
			       "an endpoint can join only a set that holds its own address");
	return ol_layout_make(&group->layout, hosts, size, self)
		       ? 0
		       : ol_fail_system(ENOMEM, "join a group");
}

/* NULL without memory. */
static struct join *join_of(struct ol_coll *coll, uint64_t members)
{
	struct join *join = ol_entry_of(ol_table_find(&coll->joins, members), struct join);

	if (!join && (join = calloc(1, sizeof(*join)))) {
		join->entry.key = members;
		ol_table_add(&coll->joins, &join->entry);
	}
	return join;
}

/* Tells the group from others with the same members. */
static int add_key(struct ol_group *group, struct iovec key)
{
	if (key.iov_len) {
		group->next_tag = mix(~group->next_tag, key.iov_base, key.iov_len);
		return 0;
	}
	struct join *join = join_of(group->coll, group->next_tag);

	if (!join)
		return ol_fail_system(ENOMEM, "join a group");
	group->next_tag = mix(group->next_tag, &join->count, sizeof(join->count));
	join->count++;
	return 0;
}

int ol_group_open(struct ol_coll *coll, const uint32_t *addresses, uint32_t size, struct iovec key,
		  struct ol_group **opened)
{
	struct ol_group *group = calloc(1, sizeof(*group) + size * sizeof(*addresses));
	uint64_t *hosts = calloc(size, sizeof(*hosts));

	if (!group || !hosts) {
		free(group);
		free(hosts);
		return ol_fail_system(ENOMEM, "join a group");
	}
	group->coll = coll;
	group->holds = 1;
	memcpy(group->addresses, addresses, size * sizeof(*addresses));
	int error = describe_members(group, size, hosts);

	free(hosts);
	if (error || (error = add_key(group, key)))
		ol_group_release(group);
	else
		*opened = group;
	return error;
}

void ol_group_release(struct ol_group *group)
{
	if (--group->holds)
		return;
	ol_layout_destroy(&group->layout);
	free(group);
}

void ol_group_forget_joins(struct ol_coll *coll)
{
	for (struct ol_entry *entry = ol_table_from(&coll->joins, 0); entry;) {
		struct join *join = ol_entry_of(entry, struct join);

		entry = ol_table_next(&coll->joins, entry);
		free(join);
	}
	ol_table_destroy(&coll->joins);
}
