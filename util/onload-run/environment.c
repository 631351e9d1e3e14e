/* The variables that make each MPI use the provider. */
#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "run.h"

#define OPEN_MPI_PREFIX "OMPI_MCA_"
#define KEY_BYTES 32

static const struct setting {
	enum mpi mpi;
	bool required; /* otherwise the user's own value is kept */
	const char *name;
	const char *value;
} settings[] = {
	{ANY_MPI, true, "FI_PROVIDER", "onload"},

	/* Naming one component of each kind turns a fall-back into an error. */
	{OPEN_MPI, true, "OMPI_MCA_pml", "cm"},
	{OPEN_MPI, true, "OMPI_MCA_mtl", "ofi"},
	/* Open MPI forwards this to other nodes by itself, unlike FI_PROVIDER. */
	{OPEN_MPI, true, "OMPI_MCA_opal_common_ofi_provider_include", "onload"},
	/* Windows. MPI_Win_allocate_shared needs sm, which must not win the others. */
	{OPEN_MPI, false, "OMPI_MCA_btl", "self,ofi"},
	{OPEN_MPI, false, "OMPI_MCA_osc", "rdma,sm"},
	{OPEN_MPI, false, "OMPI_MCA_osc_rdma_priority", "101"},

	{MPICH, true, "MPIR_CVAR_CH4_NETMOD", "ofi"},
	{MPICH, false, "MPIR_CVAR_NOLOCAL", "1"},
	/* Without these MPICH's hints rule out the adapter's keys, and so plain RDMA. */
	{MPICH, false, "MPIR_CVAR_CH4_OFI_ENABLE_MR_PROV_KEY", "1"},
	{MPICH, false, "MPIR_CVAR_CH4_OFI_ENABLE_MR_VIRT_ADDRESS", "1"},
	{MPICH, false, "MPIR_CVAR_CH4_OFI_ENABLE_MR_ALLOCATED", "1"},

	{INTEL_MPI, true, "I_MPI_OFI_PROVIDER", "onload"},
	{INTEL_MPI, false, "I_MPI_FABRICS", "ofi"},
	/* For a provider that it does not know, it would take the source rank out of the tag. */
	{INTEL_MPI, false, "MPIR_CVAR_CH4_OFI_ENABLE_DATA", "1"},
};

static bool is_named(const char *whole, const char *name, size_t length)
{
	return strlen(whole) == length && !strncmp(whole, name, length);
}

const char *required_value(enum mpi mpi, const char *name, size_t length)
{
	for (const struct setting *at = settings; at < settings + ol_count_of(settings); at++) {
		if (!at->required || !(at->mpi & mpi))
			continue;
		if (is_named(at->name, name, length) ||
		    (at->mpi == OPEN_MPI &&
		     is_named(at->name + strlen(OPEN_MPI_PREFIX), name, length)))
			return at->value;
	}
	return NULL;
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

/* Looks beside this program first, so that an installation can be moved. */
static char *find_installed(const char *file)
{
	const char *prefix = dirname(dirname(own_path()));
	char *beside = text_of("%s/lib/%s", prefix, file);
	char *configured = text_of("%s/%s", ONLOAD_LIBDIR, file);
	char *found = !access(beside, R_OK) ? beside : configured;

	if (access(found, R_OK))
		refuse("cannot read %s: is it installed?", beside);
	if (strchr(found, ':'))
		refuse("%s has a colon in its path, which a search path cannot hold", found);
	return found;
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

char *profile_preload(void)
{
	const char *library = find_installed("onload-profile/libonload-pmpi.so");

	if (strchr(library, ' '))
		refuse("%s has a space in its path, which LD_PRELOAD cannot hold", library);
	return in_front(library, "LD_PRELOAD");
}

void set_environment(const struct options *options)
{
	/* Intel MPI loads only the first folder in full. */
	const char *folder = dirname(find_installed("libfabric/libonload-fi.so"));

	set_variable(options, "FI_PROVIDER_PATH", in_front(folder, "FI_PROVIDER_PATH"));
	for (const struct setting *at = settings; at < settings + ol_count_of(settings); at++) {
		const char *given = getenv(at->name);
		bool differs = given && *given && strcmp(given, at->value) != 0;

		if (!(at->mpi & options->mpi))
			continue;
		if (differs && at->required)
			warnx("%s=%s would bypass the provider; using %s", at->name, given,
			      at->value);
		set_variable(options, at->name, differs && !at->required ? given : at->value);
	}
	if (options->report)
		set_variable(options, "FI_ONLOAD_REPORT", "1");
	/* A known launcher is given the library for its ranks alone. */
	if (options->profile && (options->print || options->mpi == ANY_MPI))
		set_variable(options, "LD_PRELOAD", profile_preload());
}

void set_job_key(void)
{
	const char *given = getenv("FI_ONLOAD_JOB_KEY");
	uint8_t secret[KEY_BYTES];
	char key[2 * KEY_BYTES + 1];

	if (given && *given)
		return;
	if (getrandom(secret, sizeof(secret), 0) != (ssize_t)sizeof(secret))
		err(EXIT_REFUSED, "cannot make a job key");
	for (size_t i = 0; i < KEY_BYTES; i++)
		snprintf(key + 2 * i, 3, "%02x", secret[i]);
	if (setenv("FI_ONLOAD_JOB_KEY", key, 1))
		err(EXIT_REFUSED, "cannot set FI_ONLOAD_JOB_KEY");
}
