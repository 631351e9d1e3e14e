/* onload-run starts a job on the provider, with settings that leave its results as they were. */
#ifndef ONLOAD_RUN_RUN_H
#define ONLOAD_RUN_RUN_H

#include "util/common/program.h"

/* Bits, so that a setting can name several and an unknown launcher can stand for all. */
enum mpi {
	OPEN_MPI = 1,
	MPICH = 2,
	INTEL_MPI = 4,
	ANY_MPI = OPEN_MPI | MPICH | INTEL_MPI,
};

struct options {
	enum mpi mpi; /* 0: to be recognised */
	unsigned cores;
	bool siblings;
	bool report;
	bool profile;
	bool collectives;
	bool print;
	bool rank;
};

/* launcher.c */
enum mpi mpi_by_name(const char *name);
enum mpi recognise_launcher(const char *launcher);

/* command.c: the launcher's command line, with what makes the settings reach every rank. */
char **rewrite_command(char **command, const struct options *options);

/* environment.c. With options->print, these print shell commands instead. */
void set_variable(const struct options *options, const char *name, const char *value);
void set_environment(const struct options *options);
/* `name` is a variable or an Open MPI parameter. */
bool would_bypass(enum mpi mpi, const char *name, size_t length, const char *value);
/* LD_PRELOAD, with the libraries that the options ask for; NULL if they ask for none. */
char *preloaded(const struct options *options);

/* report.c: says on stderr which traffic the settings leave off the provider. */
void report_other_routes(enum mpi mpi);

/* node.c: sets FI_ONLOAD_CORES for this node, and in a rank also moves the process off them. */
void take_onload_cores(const struct options *options);

#endif
