#include "api/fabric.h"

#include <stdlib.h>

#include "api/domain.h"
#include "api/info.h"
#include "api/passive.h"
#include "api/unsupported.h"
#include "api/wait.h"

static int close_fabric(struct fid *fid)
{
	struct ol_fabric *fabric = ol_container_of(fid, struct ol_fabric, fid.fid);
	const int error = ol_check_unused(&fabric->users, "a fabric");

	if (!error)
		free(fabric);
	return error;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_fabric, OL_UNSUPPORTED, OL_UNSUPPORTED);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = ol_domain_open,
	.passive_ep = ol_passive_ep_open,
	.eq_open = ol_eq_open,
	.wait_open = ol_wait_set_open,
	.trywait = ol_trywait,
};

bool ol_fabric_is_ours(const struct fid_fabric *fid)
{
	return fid && fid->fid.ops == &fid_ops;
}

static int open_fabric(const struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	if (!opened)
		return ol_fail(FI_EINVAL, "fi_fabric needs a place for its result");
	if (strcmp(attr->name, OL_NAME) != 0)
		return ol_fail(FI_ENODATA, "there is no fabric named \"%.64s\"", attr->name);
	struct ol_fabric *fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return ol_fail_system(ENOMEM, "open a fabric");
	fabric->fid.fid = (struct fid){FI_CLASS_FABRIC, context, &fid_ops};
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	*opened = &fabric->fid;
	return 0;
}

int ol_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	struct ol_startup startup;

	ol_startup_begin(&startup);
	return ol_startup_end(&startup, "fi_fabric", open_fabric(attr, opened, context));
}
