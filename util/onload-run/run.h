/* onload-run starts a job so that it cannot bypass the provider. */
#ifndef ONLOAD_RUN_RUN_H
#define ONLOAD_RUN_RUN_H

#include <stdbool.h>
#include <stddef.h>

#include "base/compiler.h"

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
	bool print;
	bool rank;
};

/* Of onload-run's own failures; as with env and timeout, 126 and 127 mean that exec failed. */
#define EXIT_REFUSED 125

/* support.c. Nothing is freed: the process soon becomes another. */
OL_PRINTF(1, 2) _Noreturn void refuse(const char *format, ...);
OL_PRINTF(1, 2) char *text_of(const char *format, ...);
char *own_path(void);
/* The real path of what execvp would run, or NULL. */
char *find_program(const char *name);

/* Always ends with NULL, once it has a word. */
struct words {
	char **word;
	size_t count;
};

void add_word(struct words *words, const char *word);

/* launcher.c */
enum mpi mpi_by_name(const char *name);
enum mpi recognise_launcher(const char *launcher);

/* command.c: the launcher's command line, with what makes the settings reach every rank. */
char **rewrite_command(char **command, const struct options *options);

/* environment.c. With options->print, these print shell commands instead. */
void set_variable(const struct options *options, const char *name, const char *value);
void set_environment(const struct options *options);
void set_job_key(void);
/* The value that `name`, a variable or an Open MPI parameter, must have; NULL if any will do. */
const char *required_value(enum mpi mpi, const char *name, size_t length);
/* LD_PRELOAD, with the profiling library in front. */
char *profile_preload(void);

/* node.c: sets FI_ONLOAD_CORES for this node, and in a rank also moves the process off them. */
void take_onload_cores(const struct options *options);

#endif
