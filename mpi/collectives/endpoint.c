#include "mpi/collectives/endpoint.h"

#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>

struct endpoint endpoint;

static void *libfabric;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_eq *eq;

/* This library is not linked to libfabric, so that the MPI loads the one that it was built for. */
#define LIBFABRIC(function) ((__typeof__(function) *)dlsym(libfabric, #function))

static void require(int error, const char *what)
{
	if (error)
		give_up("--collectives cannot %s: %s; run onload-info", what,
			endpoint.strerror(-error));
}

/* The engine is needed, since a collective must go on while its rank is blocked in the MPI. */
static struct fi_info *find_provider(void)
{
	struct fi_info *hints = LIBFABRIC(fi_dupinfo)(NULL);
	struct fi_info *info;

	if (!hints)
		give_up("there is no memory to open the provider");
	hints->caps = FI_MSG | FI_COLLECTIVE;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = library.threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->fabric_attr->prov_name = strdup("onload");
	require(LIBFABRIC(fi_getinfo)(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info),
		"find the provider with its engine");
	LIBFABRIC(fi_freeinfo)(hints);
	return info;
}

static int open_objects(struct fi_info *info)
{
	int error = LIBFABRIC(fi_fabric)(info->fabric_attr, &fabric, NULL);

	if (!error)
		error = fi_domain(fabric, info, &domain, NULL);
	if (!error)
		error = fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL);
	if (!error)
		error = fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_NONE}, &eq,
				   NULL);
	if (!error)
		error = fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT},
				   &endpoint.cq, NULL);
	if (!error)
		error = fi_endpoint(domain, info, &endpoint.ep, NULL);
	if (!error)
		error = fi_ep_bind(endpoint.ep, &av->fid, 0);
	if (!error)
		error = fi_ep_bind(endpoint.ep, &eq->fid, 0);
	if (!error)
		error = fi_ep_bind(endpoint.ep, &endpoint.cq->fid, FI_TRANSMIT | FI_RECV);
	return error ? error : fi_enable(endpoint.ep);
}

static void exchange_names(int ranks)
{
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);

	require(fi_getname(&endpoint.ep->fid, name, &length), "name its endpoint");
	char *names = allocate((size_t)ranks, length);

	if (mpi.Allgather(name, (int)length, mpi.byte, names, (int)length, mpi.byte, mpi.world) ||
	    fi_av_insert(av, names, (size_t)ranks, NULL, 0, NULL) != ranks)
		give_up("--collectives cannot use the other ranks' addresses; install the same "
			"release on all nodes");
	free(names);
}

void endpoint_open(int ranks)
{
	libfabric = dlopen("libfabric.so.1", RTLD_NOW);
	if (!libfabric)
		give_up("--collectives cannot load libfabric: %s", dlerror());
	endpoint.strerror = LIBFABRIC(fi_strerror);
	struct fi_info *info = find_provider();

	require(open_objects(info), "open the provider");
	LIBFABRIC(fi_freeinfo)(info);
	exchange_names(ranks);
}

void endpoint_close(void)
{
	require(fi_close(&endpoint.ep->fid), "deliver its last messages");
	fi_close(&endpoint.cq->fid);
	fi_close(&eq->fid);
	fi_close(&av->fid);
	fi_close(&domain->fid);
	fi_close(&fabric->fid);
}

struct fid_mc *endpoint_join(const int *addresses, int count, uint64_t key)
{
	struct fi_av_set_attr attr = {.count = (size_t)count,
				      .start_addr = FI_ADDR_NOTAVAIL,
				      .end_addr = FI_ADDR_NOTAVAIL,
				      .comm_key_size = sizeof(key),
				      .comm_key = (uint8_t *)&key};
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct fid_mc *group;
	uint32_t event;

	require(fi_av_set(av, &attr, &set, NULL), "make a group");
	for (int i = 0; i < count; i++)
		require(fi_av_set_insert(set, (fi_addr_t)addresses[i]), "make a group");
	require(fi_join_collective(endpoint.ep, FI_ADDR_NOTAVAIL, set, 0, &group, NULL),
		"join a group");
	const ssize_t length = fi_eq_read(eq, &event, &entry, sizeof(entry), 0);

	require(length < 0 ? (int)length : 0, "join a group");
	fi_close(&set->fid);
	return group;
}
