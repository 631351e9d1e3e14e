/* The variables that make each MPI use the provider. */
#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "run.h"

#define OPEN_MPI_PREFIX "OMPI_MCA_"

static const struct setting {
	enum mpi mpi;
	bool required; /* otherwise the user's own value is kept */
	const char *name;
	const char *value;
} settings[] = {
	{ANY_MPI, true, "FI_PROVIDER", "onload"},

	/*
	 * These are right for every version, and mpi/openmpi fits them to the one that a rank has.
	 * Naming one component of each kind turns a fall-back into an error.
	 */
	{OPEN_MPI, true, "OMPI_MCA_pml", "ob1"},
	{OPEN_MPI, true, "OMPI_MCA_mtl", "ofi"},
	{OPEN_MPI, false, "OMPI_MCA_btl", "self,ofi"},
	/* Messages as well as windows. */
	{OPEN_MPI, true, "OMPI_MCA_btl_ofi_mode", "2"},
	/* With RDMA, pml/ob1 writes past the end of a receive buffer that is too short. */
	{OPEN_MPI, false, "OMPI_MCA_pml_ob1_max_rdma_per_request", "0"},
	/* Open MPI forwards this to other nodes by itself, unlike FI_PROVIDER. */
	{OPEN_MPI, true, "OMPI_MCA_opal_common_ofi_provider_include", "onload"},
	/* Windows go to osc/sm where it can serve, then to version 4's osc/pt2pt, then osc/rdma. */
	{OPEN_MPI, false, "OMPI_MCA_osc", "^ucx"},
	{OPEN_MPI, false, "OMPI_MCA_osc_rdma_priority", "5"},
	/* topo/treematch hangs now and then in MPI_Dist_graph_create, depending on timing. */
	{OPEN_MPI, false, "OMPI_MCA_topo", "basic"},
	/* These two have transports of their own. */
	{OPEN_MPI, false, "OMPI_MCA_coll_hcoll_enable", "0"},
	{OPEN_MPI, false, "OMPI_MCA_coll_ucc_enable", "0"},

	{MPICH, true, "MPIR_CVAR_CH4_NETMOD", "ofi"},
	/* Without these MPICH's hints rule out the adapter's keys, and so plain RDMA. */
	{MPICH, false, "MPIR_CVAR_CH4_OFI_ENABLE_MR_PROV_KEY", "1"},
	{MPICH, false, "MPIR_CVAR_CH4_OFI_ENABLE_MR_VIRT_ADDRESS", "1"},
	{MPICH, false, "MPIR_CVAR_CH4_OFI_ENABLE_MR_ALLOCATED", "1"},

	{INTEL_MPI, true, "I_MPI_OFI_PROVIDER", "onload"},
	{INTEL_MPI, false, "I_MPI_FABRICS", "ofi"},
	/* For a provider that it does not know, it would take the source rank out of the tag. */
	{INTEL_MPI, false, "MPIR_CVAR_CH4_OFI_ENABLE_DATA", "1"},
	/* Windows then travel as messages. Otherwise it gives a dynamic window's size as -1. */
	{INTEL_MPI, false, "MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"},
};

static bool is_named(const char *whole, const char *name, size_t length)
{
	return strlen(whole) == length && !strncmp(whole, name, length);
}

static bool has_item(const char *list, const char *item)
{
	return strstr(text_of(",%s,", list), text_of(",%s,", item));
}

/* Whether the user's value can stand. */
static bool allows(const struct setting *setting, enum mpi mpi, const char *given)
{
	if (!setting->required || !strcmp(given, setting->value))
		return true;
	/*
	 * Open MPI has a list of its own, so other users of libfabric can be left their providers.
	 */
	if (!strcmp(setting->name, "FI_PROVIDER"))
		return mpi == OPEN_MPI && *given != '^' && has_item(given, setting->value);
	return !strcmp(setting->name, "OMPI_MCA_pml") &&
	       (!strcmp(given, "cm") || !strcmp(given, "onload"));
}

bool would_bypass(enum mpi mpi, const char *name, size_t length, const char *value)
{
	for (const struct setting *at = settings; at < settings + ol_count_of(settings); at++) {
		if (!(at->mpi & mpi))
			continue;
		if (is_named(at->name, name, length) ||
		    (at->mpi == OPEN_MPI &&
		     is_named(at->name + strlen(OPEN_MPI_PREFIX), name, length)))
			return !allows(at, mpi, value);
	}
	return false;
}

void set_variable(const struct options *options, const char *name, const char *value)
{
	if (!options->print) {
		if (setenv(name, value, 1))
			err(EXIT_REFUSED, "cannot set %s", name);
		return;
	}
	printf("export %s='", name);
	for (; *value; value++)
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	puts("'");
}

/* The list in `variable`, with `first` at its head. */
static char *in_front(const char *first, const char *variable)
{
	const char *rest = getenv(variable);

	if (!rest || !*rest)
		return text_of("%s", first);
	if (is_named(first, rest, strcspn(rest, ":")))
		return text_of("%s", rest);
	return text_of("%s:%s", first, rest);
}

static char *add_library(char *list, const char *file, bool first)
{
	char *library = find_installed(file);

	if (strchr(library, ' '))
		refuse("%s has a space in its path, which LD_PRELOAD cannot hold", library);
	if (!list || !*list)
		return library;
	return strstr(list, library)
		       ? list
		       : text_of("%s:%s", first ? library : list, first ? list : library);
}

/* The collectives come last, since their functions are the ones that any profiler calls. */
char *preloaded(const struct options *options)
{
	char *list = getenv("LD_PRELOAD");

	if (options->collectives)
		list = add_library(list, "onload-mpi/libonload-collectives.so", false);
	if (options->profile)
		list = add_library(list, "onload-profile/libonload-pmpi.so", true);
	return options->collectives || options->profile ? list : NULL;
}

/*
 * Open MPI takes a parameter under a short name and under a long one. The long one is set, because
 * version 5's launcher passes the short one on to PMIx, which complains of files that are not its
 * own.
 */
static void add_open_mpi_components(const struct options *options)
{
	static const char long_name[] = "OMPI_MCA_opal_mca_base_component_path";
	const char *variable = getenv(long_name) ? long_name : "OMPI_MCA_mca_base_component_path";
	const char *folder = dirname(find_installed("onload-mpi/mca_hook_onload.so"));
	const char *given = getenv(variable);

	/* A path replaces Open MPI's own folders, for which it has these two names. */
	set_variable(options, long_name,
		     given && *given ? in_front(folder, variable)
				     : text_of("%s:SYSTEM_DEFAULT:USER_DEFAULT", folder));
}

void set_environment(const struct options *options)
{
	/* Intel MPI loads only the first folder in full. */
	const char *folder = dirname(find_installed("libfabric/libonload-fi.so"));

	set_variable(options, "FI_PROVIDER_PATH", in_front(folder, "FI_PROVIDER_PATH"));
	for (const struct setting *at = settings; at < settings + ol_count_of(settings); at++) {
		const char *given = getenv(at->name);

		if (!(at->mpi & options->mpi))
			continue;
		if (!given || !*given) {
			given = at->value;
		} else if (!allows(at, options->mpi, given)) {
			warnx("%s=%s would bypass the provider; using %s", at->name, given,
			      at->value);
			given = at->value;
		}
		set_variable(options, at->name, given);
	}
	if (options->mpi & OPEN_MPI)
		add_open_mpi_components(options);
	if (options->report)
		set_variable(options, "FI_ONLOAD_REPORT", "1");
	/* A known launcher is given the libraries for its ranks alone. */
	if (preloaded(options) && (options->print || options->mpi == ANY_MPI))
		set_variable(options, "LD_PRELOAD", preloaded(options));
}
