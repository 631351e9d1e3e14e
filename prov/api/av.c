#include "api/av.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/address.h"
#include "api/av_set.h"
#include "api/unsupported.h"
#include "proto/core/ep.h"
#include "proto/open.h"

#define CONTEXT_BITS_MAX 16
#define INSERT_FLAGS (FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID)

/* Where the results of an insertion go. */
struct results {
	fi_addr_t *addresses;
	int *errors;
	size_t tried;
	int inserted;
	bool has_ids; /* in `addresses`, until the results replace them */
};

static void record(struct ol_av *av, struct results *results, const struct ol_name *name)
{
	fi_addr_t address = FI_ADDR_NOTAVAIL;
	int error = -FI_EADDRNOTAVAIL;

	if (name) {
		ol_control_enter(av->domain);
		error = av->shared ? ol_shared_av_insert(av->shared, &av->av_table, name, &address)
				   : ol_av_table_insert(&av->av_table, name, &address);
		if (!error && results->has_ids &&
		    (error = ol_av_table_set_id(&av->av_table, address,
						results->addresses[results->tried])) &&
		    !av->shared)
			ol_av_table_remove(&av->av_table, address);
		ol_control_leave(av->domain);
	}
	if (results->addresses)
		results->addresses[results->tried] = error ? FI_ADDR_NOTAVAIL : address;
	if (results->errors)
		results->errors[results->tried] = -error;
	results->tried++;
	results->inserted += !error;
}

static int begin(const struct ol_av *av, struct results *results, fi_addr_t *addresses,
		 size_t count, uint64_t flags, void *context)
{
	*results = (struct results){addresses, flags & FI_SYNC_ERR ? context : NULL, 0, 0,
				    flags & FI_AV_USER_ID};
	if (results->has_ids && (!addresses || av->av_table.needs_ids))
		return ol_fail(FI_EINVAL, "an insertion with FI_AV_USER_ID needs the ids, and an "
					  "address vector that was opened without that flag");
	if (count > INT32_MAX || ((flags & FI_SYNC_ERR) && !context))
		return ol_fail(FI_EINVAL, "fi_av_insert takes under 2^31 addresses, and with "
					  "FI_SYNC_ERR an array for their errors");
	return ol_check_flags(flags, INSERT_FLAGS, "fi_av_insert");
}

static int insert(struct fid_av *fid, const void *bytes, size_t count, fi_addr_t *addresses,
		  uint64_t flags, void *context)
{
	struct ol_av *av = ol_av(&fid->fid);
	const uint32_t format = av->domain->address_format;
	struct results results;
	const int error = begin(av, &results, addresses, count, flags, context);

	if (error)
		return error;
	if (count && !bytes)
		return ol_fail(FI_EINVAL, "fi_av_insert needs addresses");
	for (const char *at = bytes; results.tried < count; at += ol_address_length(format, at)) {
		struct ol_name name;
		const bool valid = ol_address_read(format, at, &name) &&
				   (name.port || !(name.flags & OL_NAME_SOCKET));

		if (!valid && !ol_format_is_socket(format) && name.version &&
		    name.version != OL_NAME_VERSION)
			ol_alert("a peer's address has version %u, and this side's %u; install one "
				 "release of onload everywhere, and use it in every rank",
				 name.version, OL_NAME_VERSION);
		else if (!valid)
			ol_warn("address %zu is not one of an onload endpoint", results.tried);
		record(av, &results, valid ? &name : NULL);
	}
	return results.inserted;
}

/* Steps an IPv4 address, or the number that ends a host name. */
static bool nth_node(const char *node, size_t step, int family, const char *service,
		     struct ol_name *name)
{
	struct ol_reason reason;
	char host[256];
	size_t stem = strlen(node);

	if (!ol_address_resolve(node, service, family, FI_NUMERICHOST, name, &reason)) {
		for (size_t i = sizeof(name->ip); step && i-- > 0; step >>= 8) {
			step += name->ip[i];
			name->ip[i] = (uint8_t)step;
		}
		return true;
	}
	while (stem && node[stem - 1] >= '0' && node[stem - 1] <= '9')
		stem--;
	if (node[stem])
		snprintf(host, sizeof(host), "%.*s%0*llu", (int)stem, node,
			 (int)strlen(node + stem), strtoull(node + stem, NULL, 10) + step);
	else if (step)
		ol_explain(&reason, FI_EINVAL, "\"%.64s\" does not end in a number", node);
	if ((node[stem] || !step) &&
	    !ol_address_resolve(node[stem] ? host : node, service, family, 0, name, &reason))
		return true;
	ol_warn("%s", reason.text);
	return false;
}

static int insert_range(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			size_t services, fi_addr_t *addresses, uint64_t flags, void *context)
{
	struct ol_av *av = ol_av(&fid->fid);
	const uint32_t format = av->domain->address_format;
	struct results results;
	size_t count;

	if (__builtin_mul_overflow(nodes, services, &count))
		count = SIZE_MAX;
	const int error = begin(av, &results, addresses, count, flags, context);
	if (error)
		return error;
	if (!node || (!service && (nodes > 1 || !strstr(node, "://"))) ||
	    !ol_format_is_socket(format))
		return ol_fail(FI_EINVAL,
			       "inserting by host and port needs both, and a domain with "
			       "socket addresses");
	for (size_t i = 0; i < nodes; i++) {
		struct ol_name first = {0};
		const bool found =
			nth_node(node, i, ol_format_family(format), service, &first) && first.port;

		for (size_t j = 0; j < services; j++) {
			struct ol_name name = first;

			name.port += j;
			name = ol_name_socket_form(&name);
			record(av, &results, found && first.port + j <= UINT16_MAX ? &name : NULL);
		}
	}
	return results.inserted;
}

static int insert_service(struct fid_av *fid, const char *node, const char *service,
			  fi_addr_t *address, uint64_t flags, void *context)
{
	return insert_range(fid, node, 1, service, 1, address, flags, context);
}

static int remove_one(struct ol_av *av, fi_addr_t address)
{
	if (!ol_av_table_name(&av->av_table, address))
		return ol_fail(FI_EINVAL, "address %lld is not in the address vector",
			       (long long)address);
	if (!ol_av_table_remove(&av->av_table, address))
		return 0;
	ol_list_for_each(node, &av->domain->proto.eps) {
		struct ol_proto_ep *proto = ol_container_of(node, struct ol_proto_ep, node);

		if (proto->av_table == &av->av_table)
			ol_ep_forget(proto, address);
	}
	return 0;
}

static int remove_addresses(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct ol_av *av = ol_av(&fid->fid);
	int error = ol_check_flags(flags, 0, "fi_av_remove");

	if (error)
		return error;
	if (av->shared)
		return ol_fail(FI_ENOSYS,
			       "addresses cannot be removed from a shared address vector");
	if (count && !addresses)
		return ol_fail(FI_EINVAL, "fi_av_remove needs addresses");
	ol_control_enter(av->domain);
	for (size_t i = 0; i < count; i++) {
		const int result = remove_one(av, ol_av_index(av, addresses[i]));

		error = error ? error : result;
	}
	ol_control_leave(av->domain);
	return error;
}

static int look_up(struct fid_av *fid, fi_addr_t address, void *bytes, size_t *length)
{
	struct ol_av *av = ol_av(&fid->fid);

	if (!length)
		return ol_fail(FI_EINVAL, "fi_av_lookup needs a length");
	ol_control_enter(av->domain);
	ol_av_catch_up(av);
	const fi_addr_t index = ol_av_index(av, address);
	const struct ol_name *name = ol_av_table_name(&av->av_table, index);

	if (name) {
		const struct ol_name whole =
			ol_name_with_secret(name, &av->av_table.entries[index].secret);

		ol_address_give(av->domain->address_format, &whole, bytes, length);
	}
	ol_control_leave(av->domain);
	return name ? 0
		    : ol_fail(FI_EINVAL, "address %lld is not in the address vector",
			      (long long)address);
}

static int set_user_id(struct fid_av *fid, fi_addr_t address, fi_addr_t id, uint64_t flags)
{
	struct ol_av *av = ol_av(&fid->fid);
	const fi_addr_t index = ol_av_index(av, address);
	int error = ol_check_flags(flags, 0, "fi_av_set_user_id");

	if (error)
		return error;
	ol_control_enter(av->domain);
	ol_av_catch_up(av);
	error = ol_av_table_name(&av->av_table, index)
			? ol_av_table_set_id(&av->av_table, index, id)
			: ol_fail(FI_EINVAL, "address %lld is not in the address vector",
				  (long long)address);
	ol_control_leave(av->domain);
	return error;
}

static const char *describe(struct fid_av *fid, const void *bytes, char *buffer, size_t *length)
{
	const uint32_t format = ol_av(&fid->fid)->domain->address_format;
	const char *scheme = "onload";
	char text[OL_NAME_TEXT_MAX] = "invalid";
	struct ol_name name;

	if (!length)
		return NULL;
	if (bytes && ol_address_read(format, bytes, &name)) {
		ol_name_text(&name, text);
		if (ol_format_is_socket(format))
			scheme = text[0] == '[' ? "fi_sockaddr_in6" : "fi_sockaddr_in";
	}
	*length = 1 + (size_t)snprintf(buffer, buffer ? *length : 0, "%s://%s", scheme, text);
	return buffer;
}

static void refresh(struct ol_av_table *av_table)
{
	ol_av_catch_up(ol_container_of(av_table, struct ol_av, av_table));
}

static int close_av(struct fid *fid)
{
	struct ol_av *av = ol_av(fid);
	const int error = ol_check_unused(&av->users, "an address vector");

	if (error)
		return error;
	if (av->shared)
		ol_shared_av_close(av->shared);
	ol_av_table_destroy(&av->av_table);
	atomic_fetch_sub(&av->domain->users, 1);
	free(av);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_av, OL_UNSUPPORTED, OL_UNSUPPORTED);

/* A newer libfabric may run the plugin, so the calls of 1.20 are there whatever the headers have.
 */
static struct {
	struct fi_ops_av table;
#if FI_VERSION_LT(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), FI_VERSION(1, 20))
#define NEWER(call) .call
	void *insert_auth_key;
	void *lookup_auth_key;
	__typeof__(set_user_id) *set_user_id;
#else
#define NEWER(call) .table.call
#endif
} av_ops = {
	.table.size = sizeof(av_ops),
	.table.insert = insert,
	.table.insertsvc = insert_service,
	.table.insertsym = insert_range,
	.table.remove = remove_addresses,
	.table.lookup = look_up,
	.table.straddr = describe,
	.table.av_set = ol_av_set_open,
	NEWER(insert_auth_key) = OL_UNSUPPORTED,
	NEWER(lookup_auth_key) = OL_UNSUPPORTED,
	NEWER(set_user_id) = set_user_id,
};

int ol_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **opened,
	       void *context)
{
	if (!attr || !opened)
		return ol_fail(FI_EINVAL, "fi_av_open needs attributes and a place for its result");
	if ((size_t)attr->type > FI_AV_TABLE || (size_t)attr->rx_ctx_bits > CONTEXT_BITS_MAX)
		return ol_fail(FI_EINVAL, "fi_av_open: unknown type, or rx_ctx_bits above %d",
			       CONTEXT_BITS_MAX);
	if (attr->flags & FI_EVENT)
		return ol_fail(FI_ENOSYS, "insertion is synchronous, so FI_EVENT is not supported");
	if (attr->name && !(ol_domain(fid)->caps & FI_SHARED_AV))
		return ol_fail(FI_ENOSYS,
			       "a named address vector needs a domain with FI_SHARED_AV");
	int error = ol_check_flags(attr->flags,
				   FI_SYMMETRIC | FI_AV_USER_ID | (attr->name ? FI_READ : 0),
				   "fi_av_open");
	if (error)
		return error;
	struct ol_av *av = calloc(1, sizeof(*av));
	if (!av)
		return ol_fail_system(ENOMEM, "open an address vector");
	if (attr->name &&
	    (error = ol_shared_av_open(attr, ol_format_is_socket(ol_domain(fid)->address_format),
				       &av->shared))) {
		free(av);
		return error;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &av_ops.table};
	av->domain = ol_domain(fid);
	av->av_table.refresh = refresh;
	av->av_table.needs_ids = attr->flags & FI_AV_USER_ID;
	av->context_bits = (unsigned)attr->rx_ctx_bits;
	atomic_fetch_add(&av->domain->users, 1);
	*opened = &av->fid;
	return 0;
}
