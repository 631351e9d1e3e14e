/* Which MPI a launcher belongs to. */
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "run.h"

#define ANSWER_MAX 16384

enum mpi mpi_by_name(const char *name)
{
	if (!strcasecmp(name, "openmpi"))
		return OPEN_MPI;
	if (!strcasecmp(name, "mpich"))
		return MPICH;
	if (!strcasecmp(name, "intel"))
		return INTEL_MPI;
	refuse("--mpi \"%s\" is not valid: give openmpi, mpich or intel", name);
}

/* The start of what a program prints when it is given one argument. */
static void ask(const char *program, const char *argument, char answer[ANSWER_MAX])
{
	char *const command[] = {(char *)program, (char *)argument, NULL};
	posix_spawn_file_actions_t actions;
	size_t length = 0;
	ssize_t got;
	pid_t child;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		err(EXIT_REFUSED, "cannot make a pipe");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	int error = posix_spawnp(&child, program, &actions, NULL, command, environ);
	if (error)
		refuse("cannot run %s: %s", program, strerror(error));
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	while ((got = read(ends[0], answer + length, ANSWER_MAX - 1 - length)) > 0)
		length += (size_t)got;
	answer[length] = '\0';
	close(ends[0]);
	waitpid(child, NULL, 0);
}

/* An MPICH with no libfabric device ignores every setting, so it would run without the provider. */
static void check_mpich_device(char *launcher_path)
{
	const char *tool = text_of("%s/mpichversion", dirname(launcher_path));
	char answer[ANSWER_MAX];

	if (access(tool, X_OK))
		return;
	ask(tool, "--version", answer);
	char *device = strstr(answer, "Device:");
	if (!device)
		return;
	device += strlen("Device:");
	device += strspn(device, " \t");
	device[strcspn(device, "\n")] = '\0';
	if (!strstr(device, "ofi"))
		refuse("this MPICH was built for %s and cannot use libfabric: use one built with "
		       "--with-device=ch4:ofi",
		       device);
	/* A plugin can serve only the shared library that it is linked to itself. */
	ask("ldd", tool, answer);
	if (strstr(answer, "libmpi") && !strstr(answer, "libfabric.so"))
		refuse("this MPI has a libfabric of its own built in, which cannot load the "
		       "provider: "
		       "use one built with --with-libfabric=PREFIX");
}

/* Only these are asked for a version: any other command might simply start its work. */
static bool is_mpi_launcher(const char *launcher)
{
	const char *slash = strrchr(launcher, '/');
	const char *name = slash ? slash + 1 : launcher;

	return !strncmp(name, "mpirun", 6) || !strncmp(name, "mpiexec", 7) ||
	       !strcmp(name, "orterun");
}

enum mpi recognise_launcher(const char *launcher)
{
	char *path = find_program(launcher);
	char answer[ANSWER_MAX];

	if (!path)
		errx(127, "%s: no such program", launcher);
	if (!strcmp(strrchr(text_of("/%s", launcher), '/'), "/oshrun"))
		refuse("Open MPI's OpenSHMEM runs only on UCX, and cannot use the provider");
	if (!is_mpi_launcher(launcher))
		return ANY_MPI;
	ask(launcher, "--version", answer);
	if (strstr(answer, "Open MPI") || strstr(answer, "OpenRTE"))
		return OPEN_MPI;
	if (strstr(answer, "Intel(R) MPI"))
		return INTEL_MPI;
	if (!strstr(answer, "HYDRA"))
		refuse("cannot tell from `%s --version` which MPI this is: name it with --mpi",
		       launcher);
	check_mpich_device(path);
	return MPICH;
}
