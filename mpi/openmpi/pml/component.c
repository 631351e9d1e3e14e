/*
 * pml/onload: Open MPI's point-to-point layer, straight on libfabric. It is built for one Open MPI,
 * with that one's internal headers, and takes part only if it is asked for or FI_PROVIDER names
 * onload.
 */
#include "mpi/openmpi/pml/transfers.h"

#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/message/message.h>
#include <opal/util/argv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "mpi/openmpi/pml/context.h"
#include "mpi/openmpi/pml/envelope.h"
#include "mpi/openmpi/pml/stream.h"

#define EXPORT __attribute__((visibility("default")))
#define NAME "onload"
#define PRIORITY 100 /* above all of Open MPI's own */

EXPORT bool mca_pml_onload_fits(void);
EXPORT extern mca_pml_base_component_t mca_pml_onload_component;

#define HAS_SIZE(type) (OBJ_CLASS(type)->cls_sizeof == sizeof(type))

/* Whether the process's Open MPI is the one whose headers were used. mca_hook_onload asks too. */
bool mca_pml_onload_fits(void)
{
	char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
	char own[32];
	int length;

	PMPI_Get_library_version(version, &length);
	snprintf(own, sizeof(own), "Open MPI v%d.%d.%d", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
		 OMPI_RELEASE_VERSION);
	return !strncmp(version, own, strlen(own)) && strstr(version, OPAL_PACKAGE_STRING) &&
	       HAS_SIZE(ompi_request_t) && HAS_SIZE(ompi_communicator_t) &&
	       HAS_SIZE(ompi_datatype_t) && HAS_SIZE(ompi_message_t) && HAS_SIZE(opal_convertor_t);
}

static bool lists_onload(const char *list)
{
	char **items = list && *list != '^' ? opal_argv_split(list, ',') : NULL;
	bool found = false;

	for (char **item = items; item && *item; item++)
		found |= !strcasecmp(*item, NAME);
	opal_argv_free(items);
	return found;
}

static bool is_wanted(void)
{
	const char *enabled = getenv("OMPI_MCA_pml_onload_enable");
	const char *const *chosen = NULL;

	if (enabled && !strcmp(enabled, "0"))
		return false;
	mca_base_var_get_value(mca_base_var_find("ompi", "pml", NULL, NULL), &chosen, NULL, NULL);
	return lists_onload(getenv("FI_PROVIDER")) || (chosen && lists_onload(*chosen));
}

/* Open MPI tries only the components on a list of its own, which starts out empty. */
static int open_component(void)
{
	if (!is_wanted())
		return OMPI_ERR_NOT_AVAILABLE;
	if (!mca_pml_onload_fits()) {
		fprintf(stderr,
			"onload: its pml component was built for another Open MPI; rebuild it, "
			"or use onload-run\n");
		return OMPI_ERR_NOT_AVAILABLE;
	}
	opal_pointer_array_add(&mca_pml_base_pml, strdup(NAME));
	return OMPI_SUCCESS;
}

static int add_procs(ompi_proc_t **processes, size_t count)
{
	return mca_pml_base_pml_check_selected(NAME, processes, count);
}

static int del_procs(ompi_proc_t **processes, size_t count)
{
	return OMPI_SUCCESS;
}

static int add_comm(ompi_communicator_t *communicator)
{
	const int error = pml_add_comm(communicator);

	if (!error)
		pml_contexts_exchange(communicator);
	return error;
}

static int enable(bool enabled)
{
	return OMPI_SUCCESS;
}

static int start(size_t count, ompi_request_t **requests)
{
	int error = OMPI_SUCCESS;

	for (size_t i = 0; i < count && !error; i++)
		error = requests[i]->req_start(1, &requests[i]);
	return error;
}

static int dump(ompi_communicator_t *communicator, int verbose)
{
	return OMPI_ERR_NOT_SUPPORTED;
}

static mca_pml_base_module_t module = {
	.pml_add_procs = add_procs,
	.pml_del_procs = del_procs,
	.pml_enable = enable,
	.pml_progress = pml_progress,
	.pml_add_comm = add_comm,
	.pml_del_comm = pml_del_comm,
	.pml_irecv_init = pml_irecv_init,
	.pml_irecv = pml_irecv,
	.pml_recv = pml_recv,
	.pml_isend_init = pml_isend_init,
	.pml_isend = pml_isend,
	.pml_send = pml_send,
	.pml_iprobe = pml_iprobe,
	.pml_probe = pml_probe,
	.pml_start = start,
	.pml_improbe = pml_improbe,
	.pml_mprobe = pml_mprobe,
	.pml_imrecv = pml_imrecv,
	.pml_mrecv = pml_mrecv,
	.pml_dump = dump,
	.pml_max_contextid = PML_PIECES_CONTEXT - 1,
	.pml_max_tag = INT32_MAX,
#if OMPI_MAJOR_VERSION > 4
	.pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
};

/* A job that asked for the provider must not go on without it. */
static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool threads)
{
	if (pml_endpoint_open(&mca_pml_onload_component.pmlm_version,
			      threads || progress_threads) ||
	    pml_requests_open())
		exit(EXIT_FAILURE);
	pml_streams_open();
	/* Windows need the btls, which some versions leave to the pml to start. */
	mca_bml_base_init(progress_threads, threads);
	*priority = PRIORITY;
	return &module;
}

static int finalize(void)
{
	const int error = pml_endpoint_close();

	pml_streams_close();
	pml_requests_close();
	return error;
}

mca_pml_base_component_t mca_pml_onload_component = {
	.pmlm_version =
		{
#if OMPI_MAJOR_VERSION == 4
			MCA_PML_BASE_VERSION_2_0_0,
#else
			MCA_PML_BASE_VERSION_2_1_0,
#endif
			.mca_component_name = NAME,
			.mca_component_major_version = OMPI_MAJOR_VERSION,
			.mca_component_minor_version = OMPI_MINOR_VERSION,
			.mca_component_release_version = OMPI_RELEASE_VERSION,
			.mca_open_component = open_component,
		},
	.pmlm_init = init,
	.pmlm_finalize = finalize,
};
