#include <config.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/parse.h"
#include "run.h"

static const char usage[] =
	"Usage: onload-run [OPTION...] mpirun ARGUMENT...\n"
	"       onload-run [OPTION...] --env [mpirun]\n"
	"\n"
	"Starts a job of Open MPI, MPICH or Intel MPI on the onload provider.\n"
	"Any other command, such as srun, gets the settings for all three.\n"
	"\n"
	"  --report          say which traffic stays off the provider; at exit each process\n"
	"                    prints its messages and bytes per link\n"
	"  --onload-cores N  reserve N cores on each node for the engines, and keep ranks off "
	"them\n"
	"  --smt-siblings    take those as second hardware threads, not as whole cores\n"
	"  --collectives     run MPI's collectives on the provider, so that they overlap\n"
	"  --profile         record MPI calls for onload-top and onload-monitor\n"
	"  --mpi NAME        openmpi, mpich or intel, instead of asking the launcher\n"
	"  --env             print the settings as shell commands, and run nothing\n"
	"  --rank            be the wrapper of one rank, which only applies --onload-cores\n"
	"  --help, --version\n";

static unsigned parse_core_count(const char *text)
{
	uint64_t count;

	if (!ol_parse_number(text, CPU_SETSIZE, &count) || !count)
		refuse("--onload-cores \"%s\" is not valid: give a number from 1 to %d", text,
		       CPU_SETSIZE);
	return (unsigned)count;
}

static struct options parse_options(int count, char **arguments)
{
	static const struct option known[] = {
		{"report", no_argument, NULL, 'r'},
		{"onload-cores", required_argument, NULL, 'c'},
		{"smt-siblings", no_argument, NULL, 's'},
		{"collectives", no_argument, NULL, 'o'},
		{"profile", no_argument, NULL, 'p'},
		{"mpi", required_argument, NULL, 'm'},
		{"env", no_argument, NULL, 'e'},
		{"rank", no_argument, NULL, 'k'},
		{"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'v'},
		{0},
	};
	struct options options = {0};
	int letter;

	while ((letter = getopt_long(count, arguments, "+h", known, NULL)) != -1) {
		switch (letter) {
		case 'r':
			options.report = true;
			break;
		case 'c':
			options.cores = parse_core_count(optarg);
			break;
		case 's':
			options.siblings = true;
			break;
		case 'o':
			options.collectives = true;
			break;
		case 'p':
			options.profile = true;
			break;
		case 'm':
			options.mpi = mpi_by_name(optarg);
			break;
		case 'e':
			options.print = true;
			break;
		case 'k':
			options.rank = true;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case 'v':
			puts("onload-run " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			refuse("try --help");
		}
	}
	if ((options.siblings || options.rank) && !options.cores)
		refuse("--smt-siblings and --rank need --onload-cores");
	if (options.rank && (options.print || options.report || options.profile ||
			     options.collectives || options.mpi))
		refuse("--rank takes only --onload-cores and --smt-siblings");
	return options;
}

static _Noreturn void become(char **command)
{
	execvp(command[0], command);
	err(errno == ENOENT ? 127 : 126, "cannot run %s", command[0]);
}

int main(int count, char **arguments)
{
	struct options options = parse_options(count, arguments);
	char **command = arguments + optind;

	if (!*command && !options.print)
		refuse("no command was given; try --help");
	if (options.rank) {
		take_onload_cores(&options);
		/* Launchers also look for a program in the current folder. */
		if (!strchr(*command, '/') && !find_program(*command))
			*command = text_of("./%s", *command);
		become(command);
	}
	if (!options.mpi)
		options.mpi = *command ? recognise_launcher(*command) : ANY_MPI;
	if (options.print && options.cores)
		take_onload_cores(&options);
	set_environment(&options);
	if (options.print) {
		if (fflush(stdout))
			err(EXIT_REFUSED, "cannot print the settings");
		return EXIT_SUCCESS;
	}
	command = rewrite_command(command, &options);
	if (options.report)
		report_other_routes(options.mpi);
	become(command);
}
