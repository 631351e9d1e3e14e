/*
 * A launcher's command line is its name, then parts with ":" between them. Each part is options,
 * a program and that program's arguments.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "run.h"

/* Options with no value or with two, without their dashes. All others take one. */
static const char open_mpi_flags[] =
	" allow-run-as-root oversubscribe nooversubscribe use-hwthread-cpus report-bindings"
	" display-map display-allocation display-topo display-devel-map tag-output q quiet v"
	" verbose timestamp-output merge-stderr-to-stdout nolocal pernode bynode byslot bycore"
	" bind-to-core bind-to-socket noprefix s preload-binary leave-session-attached d"
	" debug-daemons get-stack-traces report-state-on-timeout enable-recovery continuous xml ";
static const char open_mpi_pairs[] = " mca gmca pmixmca gpmixmca prtemca omca gomca ";
static const char hydra_flags[] =
	" genvall envall l prepend-rank v verbose print-all-exitcodes print-rank-map enable-x"
	" disable-x disable-auto-cleanup disable-hostname-propagation pmi-port skip-launch-node"
	" nolocal rr ordered-output norpath ";
static const char hydra_pairs[] = " genv env ";
static const char hydra_filters[] = " genvnone envnone genvlist envlist ";

static bool is_listed(const char *list, const char *option)
{
	return strstr(list, text_of(" %s ", option + strspn(option, "-")));
}

static bool ends_part(const char *word)
{
	return !word || !strcmp(word, ":");
}

static size_t count_values(enum mpi mpi, char *const *option)
{
	if (strchr(*option, '=') || ends_part(option[1]) ||
	    is_listed(mpi == OPEN_MPI ? open_mpi_flags : hydra_flags, *option))
		return 0;
	/* Hydra also takes -genv NAME=VALUE. */
	bool pair = is_listed(mpi == OPEN_MPI ? open_mpi_pairs : hydra_pairs, *option) &&
		    !strchr(option[1], '=');
	return pair && !ends_part(option[2]) ? 2 : 1;
}

/* The command line overrides the environment, so it could undo the settings. */
static void check_option(enum mpi mpi, char *const *option, size_t values)
{
	if (mpi != OPEN_MPI && is_listed(hydra_filters, *option))
		refuse("%s would keep the provider's settings from the ranks: leave it out",
		       *option);
	if (!values)
		return;
	size_t length = strcspn(option[1], "=");
	const char *given = option[1][length] ? option[1] + length + 1 : NULL;

	if (values == 2)
		given = option[2];
	if (given && would_bypass(mpi, option[1], length, given))
		refuse("%.*s=%s on the command line would bypass the provider: leave it out",
		       (int)length, option[1], given);
}

/* By name only: the values, which may include a job key, stay off the command line. */
static void forward_through_open_mpi(struct words *words)
{
	/* Open MPI refuses -x beside this list. */
	const char *list = getenv("OMPI_MCA_mca_base_env_list");
	const struct options quiet = {0};
	struct words names = {0};

	for (char **variable = environ; *variable; variable++)
		if (!strncmp(*variable, "FI_", 3))
			add_word(&names, text_of("%.*s", (int)strcspn(*variable, "="), *variable));
	for (size_t i = 0; i < names.count; i++) {
		if (list) {
			list = text_of("%s;%s", list, names.word[i]);
		} else {
			add_word(words, "-x");
			add_word(words, names.word[i]);
		}
	}
	if (list)
		set_variable(&quiet, "OMPI_MCA_mca_base_env_list", list);
}

static void add_own_options(struct words *words, const struct options *options)
{
	if (options->mpi == OPEN_MPI)
		forward_through_open_mpi(words);
	if (!preloaded(options))
		return;
	if (options->mpi == OPEN_MPI) {
		add_word(words, "-x");
		add_word(words, text_of("LD_PRELOAD=%s", preloaded(options)));
	} else {
		add_word(words, "-env");
		add_word(words, "LD_PRELOAD");
		add_word(words, preloaded(options));
	}
}

static _Noreturn void refuse_to_place(const struct options *options)
{
	refuse("cannot tell where the program is on this command line. Leave --onload-cores out "
	       "here, and put `onload-run --rank --onload-cores %u` before the program",
	       options->cores);
}

/* Nodes and their cpusets differ, so each rank chooses on its own node. */
static void add_rank_wrapper(struct words *words, const struct options *options,
			     const char *program)
{
	if (ends_part(program) ||
	    !(find_program(program) || find_program(text_of("./%s", program))))
		refuse_to_place(options);
	add_word(words, own_path());
	add_word(words, "--rank");
	add_word(words, text_of("--onload-cores=%u", options->cores));
	if (options->siblings)
		add_word(words, "--smt-siblings");
}

/* Returns where the part ends. */
static char **rewrite_part(struct words *words, char **at, const struct options *options)
{
	while (!ends_part(*at) && **at == '-') {
		if (!strcmp(*at, "--")) {
			add_word(words, *at++);
			break;
		}
		size_t values = count_values(options->mpi, at);

		check_option(options->mpi, at, values);
		for (size_t i = 0; i <= values; i++)
			add_word(words, *at++);
	}
	if (options->cores)
		add_rank_wrapper(words, options, *at);
	while (!ends_part(*at))
		add_word(words, *at++);
	return at;
}

/* srun passes the environment on unless --export, or else SLURM_EXPORT_ENV, says otherwise. */
static void check_srun(char *const *command)
{
	static const char option[] = "--export=";
	const char *exported = getenv("SLURM_EXPORT_ENV");

	for (char *const *at = command + 1; *at && !find_program(*at); at++)
		if (!strncmp(*at, option, strlen(option)))
			exported = *at + strlen(option);
		else if (!strcmp(*at, "--export") && at[1])
			exported = *++at;
	if (exported && *exported && !strcasestr(text_of(",%s,", exported), ",ALL,"))
		refuse("srun would export only \"%s\" and keep the provider's settings from the "
		       "ranks: give it --export=ALL",
		       exported);
}

char **rewrite_command(char **command, const struct options *options)
{
	struct words words = {0};

	/* srun takes none of an MPI launcher's options, even where --mpi names the MPI. */
	const bool is_srun = !strcmp(basename(*command), "srun");
	if (is_srun)
		check_srun(command);
	if (is_srun || options->mpi == ANY_MPI) {
		if (options->cores)
			refuse_to_place(options);
		return command;
	}
	/* The first word is the launcher, and each later one that this loop meets is a ":". */
	for (char **at = command; *at; at = rewrite_part(&words, at + 1, options)) {
		add_word(&words, *at);
		add_own_options(&words, options);
	}
	return words.word;
}
