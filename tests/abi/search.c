/*
 * search [multicast]: asks for tagged messages as an MPI does, without naming a provider. It
 * opens an endpoint of the first answer, and prints that provider's name.
 */
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int error, const char *call)
{
	if (error) {
		fprintf(stderr, "%s: %d\n", call, error);
		exit(EXIT_FAILURE);
	}
}

int main(int count, char **arguments)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_ep *endpoint;
	struct fi_info *info;

	hints->caps = FI_TAGGED | (count > 1 ? FI_MULTICAST : 0);
	hints->ep_attr->type = FI_EP_RDM;
	check(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), "fi_getinfo");
	check(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
	check(fi_domain(fabric, info, &domain, NULL), "fi_domain");
	check(fi_endpoint(domain, info, &endpoint, NULL), "fi_endpoint");
	puts(info->fabric_attr->prov_name);
	return EXIT_SUCCESS;
}
