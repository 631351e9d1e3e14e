#include <config.h>
#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "info.h"

static const char usage[] =
	"Usage: onload-info [--hint NAME=VALUE]...\n"
	"       onload-info --pipeline\n"
	"       onload-info --mpi LAUNCHER [ITS OPTION...]\n"
	"\n"
	"Shows what the provider would use with the present FI_ONLOAD_* settings, and for the "
	"rest\n"
	"why not. The status is 1 if it could not start, and 2 for a wrong argument.\n"
	"\n"
	"  --pipeline         each link's assembly, with header bytes and per-peer state by stage\n"
	"  --hint NAME=VALUE  also check a hint to fi_getinfo, such as caps=FI_TAGGED,FI_HMEM. "
	"The\n"
	"                     names: caps, type, addr_format, msg_order, inject_size, iov_limit,\n"
	"                     max_msg_size, cq_data_size\n"
	"  --mpi LAUNCHER     start two ranks, and show which of their traffic the provider "
	"carries\n"
	"  --help, --version\n";

/* Returns the hints, or NULL if none were given. */
static struct fi_info *parse_options(int count, char **arguments, bool *pipeline)
{
	static const struct option known[] = {
		{"pipeline", no_argument, NULL, 'p'},  {"hint", required_argument, NULL, 'i'},
		{"mpi", required_argument, NULL, 'm'}, {"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'v'},   {0},
	};
	struct fi_info *hints = NULL;
	int letter;

	while ((letter = getopt_long(count, arguments, "+h", known, NULL)) != -1) {
		switch (letter) {
		case 'p':
			*pipeline = true;
			break;
		case 'i':
			if (!hints)
				hints = fi_allocinfo();
			if (!hints)
				errx(2, "out of memory");
			add_hint(hints, optarg);
			break;
		case 'm':
			if (*pipeline || hints)
				errx(2, "--mpi takes no other option");
			/* All that follows is the launcher's. */
			arguments[optind - 1] = optarg;
			exit(show_mpi(&arguments[optind - 1]) ? EXIT_SUCCESS : EXIT_FAILURE);
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case 'v':
			puts("onload-info " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			errx(2, "try --help");
		}
	}
	if (optind < count)
		errx(2, "unexpected argument \"%s\"; try --help", arguments[optind]);
	if (*pipeline && hints)
		errx(2, "--pipeline takes no hints");
	return hints;
}

/* libfabric reads the file when it starts, which any question about its settings makes it do. */
static void read_libfabric_conf(void)
{
	struct fi_param *parameters;
	int count;

	if (!fi_getparams(&parameters, &count))
		fi_freeparams(parameters);
}

int main(int count, char **arguments)
{
	bool pipeline = false;
	struct fi_info *hints = parse_options(count, arguments, &pipeline);
	struct host host = {0};
	struct ol_reason reason;

	read_libfabric_conf();
	ol_settings_check_names();
	if (ol_settings_read(&host.settings, &reason) ||
	    ol_pipeline_config_make(&host.config, host.settings.pipeline, OL_IN_ORDER, OL_DATAGRAM,
				    &reason)) {
		heading("Settings");
		finding(BROKEN, "environment", "%s", reason.text);
	} else if (pipeline) {
		probe_host(&host);
		show_pipelines(&host);
	} else {
		probe_host(&host);
		show_links(&host);
		show_devices(&host);
		show_interfaces(&host);
		show_cores(&host);
		show_limits(&host);
		if (hints)
			show_hints(&host, hints);
	}
	fi_freeinfo(hints);
	if (fflush(stdout))
		err(2, "cannot write");
	return found_fault();
}
