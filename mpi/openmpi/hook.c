/*
 * Fits onload-run's settings to the version of Open MPI that a process really has, which srun, a
 * script or a module file cannot know. Those settings are right for any version without this
 * component: messages go through pml/ob1 and btl/ofi.
 */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mpi/openmpi/fragments.h"
#include "mpi/openmpi/mca.h"
#include "mpi/openmpi/mrecv.h"

static bool is_set_to(const char *variable, const char *value)
{
	const char *given = getenv(variable);

	return given && !strcmp(given, value);
}

/* For a setting that only the user can have changed. */
static void overrule(const char *variable, const char *value, const char *reason)
{
	const char *given = getenv(variable);

	if (given && !is_set_to(variable, value) && is_set_to("PMIX_RANK", "0"))
		fprintf(stderr, "onload: %s=%s %s; using %s\n", variable, given, reason, value);
	setenv(variable, value, 1);
}

/* Chooses pml/onload, if one that was built for this very Open MPI lies beside this file. */
static bool choose_own_pml(void)
{
	int (*add_folder)(const char *) = open_mpi_symbol("mca_base_component_repository_add");
	char version[OPEN_MPI_VERSION_MAX];
	char path[PATH_MAX];
	Dl_info own;

	if (is_set_to("OMPI_MCA_pml_onload_enable", "0") || !add_folder ||
	    !open_mpi_version(version) || !dladdr("", &own) || !strrchr(own.dli_fname, '/'))
		return false;
	snprintf(path, sizeof(path), "%.*s/pml-%s/mca_pml_onload.so",
		 (int)(strrchr(own.dli_fname, '/') - own.dli_fname), own.dli_fname, version);
	void *component = dlopen(path, RTLD_LAZY);
	bool (*fits)(void) = component ? dlsym(component, "mca_pml_onload_fits") : NULL;

	*strrchr(path, '/') = '\0';
	if (!fits || !fits() || add_folder(path))
		return false;
	setenv("OMPI_MCA_pml", "onload", 1);
	setenv("OMPI_MCA_btl_ofi_mode", "0", 1);
	return true;
}

static void fit_version_4(void)
{
	/*
	 * pml/cm sends the wrong bytes of some datatypes, and never ends an MPI_Ssend to MPI_Mrecv.
	 */
	if (!choose_own_pml())
		overrule("OMPI_MCA_pml", "ob1", "gives wrong results in Open MPI 4");
	overrule("OMPI_MCA_btl", "self,ofi", "could bypass the provider in Open MPI 4");
	/* btl/ofi ends the job when osc/rdma asks it for any atomic but add and swap. */
	setenv("OMPI_MCA_osc_rdma_acc_use_amo", "0", 0);
}

/* With pml/cm the provider matches messages, so they move while the program computes. */
static void fit_version_5(void)
{
	/* Only pml/ob1 can revoke a communicator. The launcher tells all ranks alike. */
	if (is_set_to("OMPI_MCA_mpi_ft_enable", "1")) {
		overrule("OMPI_MCA_pml", "ob1", "has no fault tolerance");
		return;
	}
	if (choose_own_pml())
		return;
	setenv("OMPI_MCA_pml", "cm", 1);
	setenv("OMPI_MCA_btl_ofi_mode", "0", 1);
}

/* Open MPI calls this before it reads the parameters of any pml or osc component. */
static int fit_settings(void)
{
	/* Any other value means that the user has taken the job off the provider. */
	if (!is_set_to("OMPI_MCA_pml", "ob1") && !is_set_to("OMPI_MCA_pml", "cm") &&
	    !is_set_to("OMPI_MCA_pml", "onload"))
		return MCA_NOT_AVAILABLE;
	switch (open_mpi_major_version()) {
	case 4:
		fit_version_4();
		return MCA_SUCCESS;
	case 5:
		fit_version_5();
		return MCA_SUCCESS;
	default:
		return MCA_NOT_AVAILABLE;
	}
}

/*
 * btl/ofi closes by calling opal_common_ofi_close and then sleeping for a second, for the sake of
 * libfabric's sockets provider. This leaves it only the first.
 */
static void skip_closing_sleep(void)
{
	struct mca_component *btl = open_mpi_symbol("mca_btl_ofi_component");
	int (*close_common)(void) = open_mpi_symbol("opal_common_ofi_close");

	if (btl && close_common)
		btl->close = close_common;
}

static int refuse_to_revoke(void *communicator, bool collectives_only)
{
	if (collectives_only)
		return MCA_NOT_AVAILABLE;
	fprintf(stderr, "onload: MPIX_Comm_revoke needs Open MPI's fault tolerance; start the job "
			"with --with-ft ulfm\n");
	_exit(EXIT_FAILURE);
}

/* Under any pml but ob1, MPIX_Comm_revoke would report success and do nothing. */
static void guard_revocation(void)
{
	struct pml_module_5 *pml = open_mpi_symbol("mca_pml");

	if (pml && (void *)pml->revoke == open_mpi_symbol("mca_pml_base_revoke_comm"))
		pml->revoke = refuse_to_revoke;
}

static void mend_pml(int argc, char **argv, int requested, int *provided)
{
	if (is_set_to("OMPI_MCA_pml", "ob1"))
		align_fragments();
	if (open_mpi_major_version() != 5)
		return;
	guard_revocation();
	if (is_set_to("OMPI_MCA_pml", "cm"))
		mend_matched_receives();
}

MCA_EXPORT struct hook_component mca_hook_onload_component = {
	.base = {MCA_COMPONENT("hook", 1), .register_parameters = fit_settings},
	.init_bottom = mend_pml,
	.finalize_top = skip_closing_sleep,
};
