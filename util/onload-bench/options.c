#include "options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/parse.h"
#include "config.h"
#include "support.h"
#include "util/common/program.h"

static const char usage[] =
	"Usage: onload-bench [OPTION]... CONTESTANT...\n"
	"       onload-bench --mpi [OPTION]... '[label=TEXT] COMMAND'...\n"
	"Measures libfabric providers side by side, and compares the first with the best other.\n"
	"\n"
	"A contestant is PROVIDER[:NAME=VALUE]... An upper-case NAME is an environment variable.\n"
	"The others are progress=auto|manual, threading=safe|domain, endpoint=rdm|msg,\n"
	"helpers=free, domain=NAME, node=ADDRESS and label=TEXT. For example:\n"
	"  onload-bench onload onload:FI_ONLOAD_PROGRESS=caller shm 'tcp;ofi_rxm:progress=auto'\n"
	"With --mpi it measures MPIs, and a contestant is a launcher's command. For example:\n"
	"  onload-bench --mpi -m latency -s 1..4M 'onload-run mpirun -n 2' 'mpirun -n 2'\n"
	"\n"
	"  -m, --measures LIST     measures, families or all (latency,rate,bandwidth)\n"
	"  -l, --list              show the measures\n"
	"  -s, --sizes LIST        message sizes; 1..64M is every power of two between\n"
	"  -n, --entries LIST      numbers of queued messages, addresses or peers\n"
	"  -r, --rounds N          runs of each contestant, interleaved (5)\n"
	"  -t, --time DURATION     length of one timed run (100ms)\n"
	"  -i, --iterations N      a fixed count in place of --time\n"
	"  -w, --window N          operations in flight in a stream (64)\n"
	"  -c, --cpus LIST         CPUs for the ranks, in rising order (all that are allowed)\n"
	"      --timeout DURATION  silence after which a contestant has hung (20s)\n"
	"  -j, --json              print JSON in place of the table\n"
	"      --svg FOLDER        also draw each figure\n"
	"      --progress          show the progress line even if stderr is no terminal\n"
	"      --listen HOST:PORT  be the second of two hosts, with the same contestants\n"
	"      --connect HOST:PORT be the first of two hosts\n"
	"  -h, --help, --version\n";

enum {
	OPTION_TIMEOUT = 256,
	OPTION_MPI,
	OPTION_SVG,
	OPTION_PROGRESS,
	OPTION_LISTEN,
	OPTION_CONNECT,
	OPTION_VERSION,
};

static const struct option long_options[] = {
	{"mpi", no_argument, NULL, OPTION_MPI},
	{"measures", required_argument, NULL, 'm'},
	{"list", no_argument, NULL, 'l'},
	{"sizes", required_argument, NULL, 's'},
	{"entries", required_argument, NULL, 'n'},
	{"rounds", required_argument, NULL, 'r'},
	{"time", required_argument, NULL, 't'},
	{"iterations", required_argument, NULL, 'i'},
	{"window", required_argument, NULL, 'w'},
	{"cpus", required_argument, NULL, 'c'},
	{"timeout", required_argument, NULL, OPTION_TIMEOUT},
	{"json", no_argument, NULL, 'j'},
	{"svg", required_argument, NULL, OPTION_SVG},
	{"progress", no_argument, NULL, OPTION_PROGRESS},
	{"listen", required_argument, NULL, OPTION_LISTEN},
	{"connect", required_argument, NULL, OPTION_CONNECT},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, OPTION_VERSION},
	{0},
};

static uint64_t take_number(const char *option, const char *text, uint64_t max)
{
	uint64_t number;

	if (!ol_parse_number(text, max, &number) || !number)
		errx(EXIT_USAGE, "%s takes a number from 1 to %zu, not '%s'", option, (size_t)max,
		     text);
	return number;
}

static uint64_t take_duration(const char *option, const char *text)
{
	uint64_t duration;

	if (!ol_parse_duration(text, &duration) || duration < OL_MS || duration > 3600 * OL_SECOND)
		errx(EXIT_USAGE, "%s takes a duration from 1ms to 60min, not '%s'", option, text);
	return duration;
}

static struct values take_values(const char *option, const char *text, size_t max)
{
	struct values values = {0};
	char *const copy = copy_text(text);
	char *rest = copy;

	for (char *item; (item = strsep(&rest, ","));) {
		char *const dots = strstr(item, "..");
		size_t low;
		size_t high;

		if (dots)
			*dots = '\0';
		if (!ol_parse_size(item, &low) || !ol_parse_size(dots ? dots + 2 : item, &high) ||
		    !low || low > high || high > max)
			errx(EXIT_USAGE, "%s takes a list like 8,1K..4K, from 1 to %zu, not '%s'",
			     option, max, text);
		for (; low <= high; low *= 2) {
			if (values.count == VALUES_MAX)
				errx(EXIT_USAGE, "%s takes at most %d values", option, VALUES_MAX);
			values.at[values.count++] = low;
		}
	}
	free(copy);
	return values;
}

static void take_measures(struct options *options, const char *text)
{
	char *const copy = copy_text(text);
	char *rest = copy;

	for (const char *name; (name = strsep(&rest, ","));) {
		bool known = false;

		for (size_t i = 0; measure_at(i); i++)
			if (!strcmp(name, "all") || !strcmp(name, measure_at(i)->name) ||
			    !strcmp(name, measure_family(i)))
				known = options->chosen[i] = true;
		if (!known)
			errx(EXIT_USAGE, "unknown measure '%s'; --list shows them", name);
	}
	free(copy);
}

/* `text` may be NULL. */
static void take_cpus(struct options *options, const char *text)
{
	cpu_set_t allowed;
	cpu_set_t wanted;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		errx(EXIT_FAILURE, "cannot read the CPU affinity: %m");
	wanted = allowed;
	if (text && !ol_parse_cpus(text, &wanted))
		errx(EXIT_USAGE, "--cpus takes a list like 0-3,8, not '%s'", text);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &wanted))
			continue;
		if (!CPU_ISSET(cpu, &allowed))
			errx(EXIT_USAGE, "--cpus names CPU %d, which this process may not use",
			     cpu);
		options->cpus[options->cpu_count++] = cpu;
	}
}

static _Noreturn void list_measures(void)
{
	printf("%-11s %-19s %-9s %s\n", "family", "measure", "default", "what");
	for (size_t i = 0; measure_at(i); i++) {
		const struct measure *const measure = measure_at(i);

		printf("%-11s %-19s %-9s %s\n", measure_family(i), measure->name,
		       measure->parameter == PARAMETER_NONE ? "-" : measure->defaults,
		       measure->summary);
	}
	exit(EXIT_SUCCESS);
}

static void take_contestants(struct options *options, int count, char **texts)
{
	if (!count)
		errx(EXIT_USAGE, "name at least one contestant; see --help");
	if (count > CONTESTANTS_MAX)
		errx(EXIT_USAGE, "at most %d contestants can take part", CONTESTANTS_MAX);
	for (int i = 0; i < count; i++)
		(options->mpi ? contestant_parse_command : contestant_parse)(
			&options->contestants[options->contestant_count++], texts[i]);
}

void options_parse(struct options *options, int argc, char **argv)
{
	const char *cpus = NULL;
	struct words measures = {0};
	bool lists = false;

	*options = (struct options){.rounds = 5,
				    .duration = 100 * OL_MS,
				    .window = 64,
				    .timeout = 20 * OL_SECOND,
				    .progress = isatty(STDERR_FILENO)};
	for (int option;
	     (option = getopt_long(argc, argv, "m:ls:n:r:t:i:w:c:jh", long_options, NULL)) != -1;) {
		switch (option) {
		case 'm':
			add_word(&measures, optarg);
			break;
		case 'l':
			lists = true;
			break;
		case OPTION_MPI:
			options->mpi = true;
			measures_switch_to_mpi();
			break;
		case 's':
			options->sizes = take_values("--sizes", optarg, BYTES_MAX);
			break;
		case 'n':
			options->entries = take_values("--entries", optarg, ENTRIES_MAX);
			break;
		case 'r':
			options->rounds = take_number("--rounds", optarg, ROUNDS_MAX);
			break;
		case 't':
			options->duration = take_duration("--time", optarg);
			break;
		case 'i':
			options->iterations = take_number("--iterations", optarg, UINT32_MAX);
			break;
		case 'w':
			options->window = take_number("--window", optarg, WINDOW_MAX);
			break;
		case 'c':
			cpus = optarg;
			break;
		case OPTION_TIMEOUT:
			options->timeout = take_duration("--timeout", optarg);
			break;
		case 'j':
			options->json = true;
			break;
		case OPTION_SVG:
			options->plot_folder = optarg;
			break;
		case OPTION_PROGRESS:
			options->progress = true;
			break;
		case OPTION_LISTEN:
			options->listen = optarg;
			break;
		case OPTION_CONNECT:
			options->connect = optarg;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case OPTION_VERSION:
			puts("onload-bench " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "see --help");
		}
	}
	if (options->listen && options->connect)
		errx(EXIT_USAGE, "--listen and --connect exclude each other");
	if (options->mpi && (options->listen || options->connect || cpus || options->iterations ||
			     options->plot_folder))
		errx(EXIT_USAGE, "--mpi takes no --iterations or --svg, and its launchers choose "
				 "the hosts and CPUs");
	if (lists)
		list_measures();
	if (!measures.count)
		add_word(&measures, "latency,rate,bandwidth");
	for (size_t i = 0; i < measures.count; i++)
		take_measures(options, measures.word[i]);
	free(measures.word);
	take_cpus(options, cpus);
	take_contestants(options, argc - optind, argv + optind);
}

struct values options_values(const struct options *options, const struct measure *measure)
{
	const struct values *const given =
		measure->parameter == PARAMETER_BYTES ? &options->sizes : &options->entries;

	if (measure->parameter == PARAMETER_NONE)
		return (struct values){.count = 1};
	return given->count ? *given : take_values(measure->name, measure->defaults, BYTES_MAX);
}

size_t options_point_count(const struct options *options)
{
	size_t count = 0;

	for (size_t i = 0; measure_at(i); i++)
		if (options->chosen[i])
			count += options_values(options, measure_at(i)).count;
	return count;
}
