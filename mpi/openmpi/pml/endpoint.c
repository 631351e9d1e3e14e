#include "mpi/openmpi/pml/endpoint.h"

#include <ompi/runtime/mpiruntime.h>
#include <opal/class/opal_hash_table.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if OMPI_MAJOR_VERSION == 4
#include <opal/mca/pmix/pmix.h>
#define MODEX_SCOPE OPAL_PMIX_GLOBAL
#else
#include <opal/mca/pmix/pmix-internal.h>
#define MODEX_SCOPE PMIX_GLOBAL
#endif

#define ENTRIES_AT_ONCE 32

struct pml_endpoint pml_endpoint;

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static const mca_base_component_t *publisher;
static size_t name_length;
static opal_hash_table_t peers; /* by the process's name */
static struct ol_list blocked_peers;

void pml_abort(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "onload: %s\n", text);
	ompi_mpi_abort(&ompi_mpi_comm_world.comm, EXIT_FAILURE);
	_exit(EXIT_FAILURE);
}

static int find_provider(bool threads, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = threads ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->cq_data_size = sizeof(uint64_t);
	hints->fabric_attr->prov_name = strdup("onload");
	const int error = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	return error;
}

static int open_objects(struct fi_info *info)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	int error = fi_fabric(info->fabric_attr, &fabric, NULL);

	pml_endpoint.inject_size = info->tx_attr->inject_size;
	if (!error)
		error = fi_domain(fabric, info, &domain, NULL);
	if (!error)
		error = fi_av_open(domain, &av_attr, &av, NULL);
	if (!error)
		error = fi_cq_open(domain, &cq_attr, &cq, NULL);
	if (!error)
		error = fi_endpoint(domain, info, &pml_endpoint.ep, NULL);
	if (!error)
		error = fi_ep_bind(pml_endpoint.ep, &av->fid, 0);
	if (!error)
		error = fi_ep_bind(pml_endpoint.ep, &cq->fid, FI_TRANSMIT | FI_RECV);
	return error ? error : fi_enable(pml_endpoint.ep);
}

int pml_endpoint_open(const mca_base_component_t *component, bool threads)
{
	struct fi_info *info = NULL;
	char name[FI_NAME_MAX];
	int error = find_provider(threads, &info);

	OBJ_CONSTRUCT(&pml_endpoint.lock, opal_recursive_mutex_t);
	OBJ_CONSTRUCT(&peers, opal_hash_table_t);
	opal_hash_table_init(&peers, 64);
	ol_list_init(&blocked_peers);
	publisher = component;
	name_length = sizeof(name);
	if (!error)
		error = open_objects(info);
	if (!error)
		error = fi_getname(&pml_endpoint.ep->fid, name, &name_length);
	fi_freeinfo(info);
	if (error) {
		fprintf(stderr,
			"onload: Open MPI cannot open the provider: %s; check FI_PROVIDER_PATH, "
			"and "
			"run onload-info\n",
			fi_strerror(-error));
		return OMPI_ERROR;
	}
	OPAL_MODEX_SEND(error, MODEX_SCOPE, component, name, name_length);
	return error;
}

int pml_endpoint_close(void)
{
	/* This waits for what has been sent, and the provider says so if any of it is lost. */
	const int error = fi_close(&pml_endpoint.ep->fid);
	struct pml_peer *peer;
	uint64_t key;

	fi_close(&cq->fid);
	fi_close(&av->fid);
	fi_close(&domain->fid);
	fi_close(&fabric->fid);
	cq = NULL;
	OPAL_HASH_TABLE_FOREACH(key, uint64, peer, &peers)
	free(peer);
	OBJ_DESTRUCT(&peers);
	OBJ_DESTRUCT(&pml_endpoint.lock);
	return error ? OMPI_ERROR : OMPI_SUCCESS;
}

int pml_add_comm(ompi_communicator_t *communicator)
{
	void *by_rank = calloc((size_t)communicator->c_remote_group->grp_proc_count,
			       sizeof(struct pml_peer *));

	communicator->c_pml_comm = by_rank;
	return by_rank ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

int pml_del_comm(ompi_communicator_t *communicator)
{
	free(communicator->c_pml_comm);
	communicator->c_pml_comm = NULL;
	return OMPI_SUCCESS;
}

static struct pml_peer *make_peer(opal_process_name_t process, int rank)
{
	struct pml_peer *peer = calloc(1, sizeof(*peer));
	void *name = NULL;
	size_t length = 0;
	int error;

	OPAL_MODEX_RECV(error, publisher, &process, &name, &length);
	if (error || length != name_length)
		pml_abort(
			"rank %d does not use this component; give all ranks the same FI_PROVIDER, "
			"or use onload-run",
			rank);
	if (!peer || fi_av_insert(av, name, 1, &peer->address, 0, NULL) != 1)
		pml_abort(
			"cannot use the address of rank %d; install the same release on all nodes",
			rank);
	free(name);
	ol_list_init(&peer->backlog);
	return peer;
}

struct pml_peer *pml_find_peer(ompi_communicator_t *communicator, int rank)
{
	const opal_process_name_t process =
		ompi_comm_peer_lookup(communicator, rank)->super.proc_name;
	const uint64_t key = (uint64_t)process.jobid << 32 | process.vpid;
	void *peer = NULL;

	OPAL_THREAD_LOCK(&pml_endpoint.lock);
	if (opal_hash_table_get_value_uint64(&peers, key, &peer)) {
		peer = make_peer(process, rank);
		if (opal_hash_table_set_value_uint64(&peers, key, peer))
			pml_abort("out of memory");
	}
	opal_atomic_wmb();
	((struct pml_peer **)communicator->c_pml_comm)[rank] = peer;
	OPAL_THREAD_UNLOCK(&pml_endpoint.lock);
	return peer;
}

static OL_COLD void fail(struct pml_operation *operation, ssize_t result)
{
	fprintf(stderr, "onload: a transfer was refused: %s\n", fi_strerror((int)-result));
	operation->ended(operation, &(struct fi_cq_tagged_entry){0}, (int)-result);
}

static OL_NOINLINE ssize_t post_with_flags(fi_addr_t address, struct pml_operation *operation,
					   bool is_send)
{
	const struct iovec part = {operation->buffer, operation->length};
	const struct fi_msg_tagged message = {.msg_iov = &part,
					      .iov_count = 1,
					      .addr = address,
					      .tag = operation->tag,
					      .ignore = is_send ? 0 : operation->data,
					      .context = &operation->context,
					      .data = is_send ? operation->data : 0};

	return is_send ? fi_tsendmsg(pml_endpoint.ep, &message,
				     operation->flags | FI_REMOTE_CQ_DATA)
		       : fi_trecvmsg(pml_endpoint.ep, &message, operation->flags);
}

OL_INLINE ssize_t try_send(const struct pml_peer *peer, struct pml_operation *operation)
{
	if (ol_unlikely(operation->flags))
		return post_with_flags(peer->address, operation, true);
	return fi_tsenddata(pml_endpoint.ep, operation->buffer, operation->length, NULL,
			    operation->data, peer->address, operation->tag, &operation->context);
}

static OL_COLD void keep_for_later(struct pml_peer *peer, struct pml_operation *operation)
{
	OPAL_THREAD_LOCK(&pml_endpoint.lock);
	if (!peer->blocked)
		ol_list_append(&blocked_peers, &peer->node);
	peer->blocked = true;
	ol_list_append(&peer->backlog, &operation->node);
	OPAL_THREAD_UNLOCK(&pml_endpoint.lock);
}

void pml_post_send(struct pml_peer *peer, struct pml_operation *operation)
{
	const ssize_t result = ol_unlikely(peer->blocked) ? -FI_EAGAIN : try_send(peer, operation);

	if (ol_unlikely(result == -FI_EAGAIN))
		keep_for_later(peer, operation);
	else if (ol_unlikely(result))
		fail(operation, result);
}

void pml_post_receive(fi_addr_t source, struct pml_operation *operation)
{
	const ssize_t result =
		ol_unlikely(operation->flags)
			? post_with_flags(source, operation, false)
			: fi_trecv(pml_endpoint.ep, operation->buffer, operation->length, NULL,
				   source, operation->tag, operation->data, &operation->context);

	if (ol_unlikely(result))
		fail(operation, result);
}

/* Stops at an operation that is refused, and returns it. */
static struct pml_operation *send_backlog(struct pml_peer *peer, ssize_t *result)
{
	while (!ol_list_empty(&peer->backlog)) {
		struct pml_operation *operation =
			ol_list_first(&peer->backlog, struct pml_operation, node);

		/* Once it is posted, another thread may end it. */
		ol_list_unlink(&operation->node);
		*result = try_send(peer, operation);
		if (*result == -FI_EAGAIN) {
			ol_list_prepend(&peer->backlog, &operation->node);
			return NULL;
		}
		if (*result)
			return operation;
	}
	ol_list_unlink(&peer->node);
	peer->blocked = false;
	return NULL;
}

static OL_COLD void send_backlogs(void)
{
	struct pml_operation *refused = NULL;
	ssize_t result = 0;

	OPAL_THREAD_LOCK(&pml_endpoint.lock);
	ol_list_for_each_safe(node, &blocked_peers)
		if (!refused)
			refused =
				send_backlog(ol_container_of(node, struct pml_peer, node), &result);
	OPAL_THREAD_UNLOCK(&pml_endpoint.lock);
	if (refused)
		fail(refused, result);
}

/* The provider has printed the peer, the cause and the remedy. */
static OL_COLD int take_error(void)
{
	struct fi_cq_err_entry error = {0};

	if (fi_cq_readerr(cq, &error, 0) != 1)
		return 0;
	struct pml_operation *operation = error.op_context;
	const struct fi_cq_tagged_entry entry = {
		.len = error.len, .data = error.data, .tag = error.tag};

	if (!operation)
		pml_abort("sends that had completed were lost, so the job ends");
	operation->ended(operation, &entry, error.err);
	return 1;
}

int pml_progress(void)
{
	struct fi_cq_tagged_entry entries[ENTRIES_AT_ONCE];

	/* Open MPI still calls this for a while after the endpoint has closed. */
	if (ol_unlikely(!cq))
		return 0;
	const ssize_t count = fi_cq_read(cq, entries, ENTRIES_AT_ONCE);

	for (ssize_t i = 0; i < count; i++) {
		struct pml_operation *operation = entries[i].op_context;

		operation->ended(operation, &entries[i], 0);
	}
	if (ol_unlikely(!ol_list_empty(&blocked_peers)))
		send_backlogs();
	if (ol_unlikely(count == -FI_EAVAIL))
		return take_error();
	return count > 0 ? (int)count : 0;
}
