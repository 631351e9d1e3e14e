/*
 * Runs the chosen tests in worker processes. A worker that fails, crashes or hangs is reported with
 * what it wrote to stderr, and a new one goes on from the next test.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/support/support.h"
#include "tests/connectx/control.h"

#define TESTS_MAX 1024

struct test {
	char name[128];
	void (*body)(void);
	unsigned traits;
	bool caller_keys;
};

struct configuration configuration;
const char *const link_names[FI_ONLOAD_LINK_COUNT] = {"shm", "rc", "ud", "udp", "tcp"};

static struct test known[TESTS_MAX];
static size_t known_count;
static struct test chosen[TESTS_MAX];
static size_t chosen_count;
static unsigned watchdog_seconds = 120;
static bool verbose;
static int log_fd;
static off_t log_seen;

/* Shared with the workers. */
static struct {
	size_t test;
	off_t log_start;
	_Atomic(const char *) file;
	atomic_int line;
} * place;

void add_test(const char *file, const char *name, void (*body)(void), unsigned traits)
{
	const char *group = basename(file);
	struct test *test = &known[known_count++];

	assert_true(known_count <= TESTS_MAX / 2);
	*test = (struct test){.body = body, .traits = traits};
	snprintf(test->name, sizeof(test->name), "%.*s/%s", (int)strcspn(group, "."), group, name);
}

void mark(const char *file, int line)
{
	atomic_store_explicit(&place->file, file, memory_order_relaxed);
	atomic_store_explicit(&place->line, line, memory_order_relaxed);
}

static const char *log_from(off_t offset)
{
	static char text[1 << 16];
	const ssize_t length = pread(log_fd, text, sizeof(text) - 1, offset);

	text[length > 0 ? length : 0] = '\0';
	return text;
}

void forget_messages(void)
{
	log_seen = lseek(log_fd, 0, SEEK_END);
}

const char *recent_messages(void)
{
	return log_from(log_seen);
}

void assert_one_message(const char *word)
{
	char *text = strdup(recent_messages());
	char *rest = text;
	unsigned count = 0;
	bool named = false;

	for (const char *line; (line = strsep(&rest, "\n"));) {
		const char *said = strstr(line, ":onload:") ? strstr(line, "<warn>") : NULL;

		if (!strncmp(line, "onload: ", 8))
			said = line;
		count += said != NULL;
		named |= said && strcasestr(said, word);
	}
	free(text);
	if (count != 1 || !named)
		fail_msg("wanted one message that names \"%s\", and saw %u", word, count);
}

void assert_code(long result, long code)
{
	if (result != code)
		fail_msg("got %ld (%s) instead of %ld", result,
			 result < 0 ? fi_strerror((int)-result) : "no error", code);
}

static bool applies(unsigned traits, bool light)
{
	if ((traits & CONNECTX) && (geteuid() || access(CX_SOCKET, F_OK)))
		return false;
	return !(traits & (NOT_SHM << configuration.link)) && !(light && (traits & HEAVY)) &&
	       !(traits & (configuration.engine ? CALLER : ENGINE | SILENT));
}

static bool named(const char *name, char *const *patterns)
{
	if (!*patterns)
		return true;
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, name, FNM_LEADING_DIR))
			return true;
	return false;
}

static void choose(char *const *patterns, bool light)
{
	for (const struct test *test = known; test < known + known_count; test++) {
		if (!applies(test->traits, light) || !named(test->name, patterns))
			continue;
		for (int again = 0; again <= (configuration.verbs && (test->traits & KEYS));
		     again++) {
			struct test *run = &chosen[chosen_count++];

			*run = *test;
			run->caller_keys = again;
			snprintf(run->name, sizeof(run->name), "%.80s (%s, %s, %u.%u%s)",
				 test->name, configuration.link_name,
				 configuration.engine ? "onload" : "caller", FI_MAJOR(fi_version()),
				 FI_MINOR(fi_version()), again ? ", caller keys" : "");
		}
	}
}

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
static struct sigaction crash_actions[COUNT(crashes)];

static void run_one(void **state)
{
	const struct test *test = *state;
	const uint64_t start = now_ms();

	/* cmocka's handlers would hide a sanitizer's report. */
	for (size_t i = 0; i < COUNT(crashes); i++)
		sigaction(crashes[i], &crash_actions[i], NULL);
	fflush(stdout);
	forget_messages();
	place->test = (size_t)(test - chosen);
	place->log_start = log_seen;
	configuration.caller_keys = test->caller_keys;
	alarm(watchdog_seconds);
	HERE(test->body());
	const uint64_t messages = HERE(close_peers());
	if (!(test->traits & (SILENT | NO_LINK)))
		assert_int_not_equal(messages, 0);
	free_buffers();
	if (verbose)
		printf("%s# %llu ms\n", log_from(place->log_start),
		       (unsigned long long)(now_ms() - start));
}

static int work(size_t first, size_t end)
{
	static struct CMUnitTest tests[TESTS_MAX];

	dup2(log_fd, STDERR_FILENO);
	for (size_t i = 0; i < COUNT(crashes); i++)
		sigaction(crashes[i], NULL, &crash_actions[i]);
	for (size_t i = first; i < end; i++)
		tests[i - first] =
			(struct CMUnitTest){chosen[i].name, run_one, NULL, NULL, &chosen[i]};
	return _cmocka_run_group_tests("api", tests, end - first, NULL, NULL);
}

static void report_failure(int status)
{
	const bool hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;

	printf("not ok - %s\n# %s after %s:%d\n# ", chosen[place->test].name,
	       hung		   ? "hung"
	       : WIFEXITED(status) ? "its process ended badly"
				   : strsignal(WTERMSIG(status)),
	       place->file, place->line);
	for (const char *text = log_from(place->log_start); *text; text++)
		printf(*text == '\n' ? "%c# " : "%c", *text);
	putchar('\n');
}

static unsigned run_chosen(void)
{
	unsigned failures = 0;

	for (size_t first = 0; first < chosen_count; first = place->test + 1) {
		size_t end = first + 1;
		int status;

		while (end < chosen_count && !((chosen[first].traits | chosen[end].traits) & ALONE))
			end++;
		place->test = first;
		fflush(stdout);
		const pid_t worker = fork_dependent();
		if (!worker)
			exit(work(first, end));
		assert_int_equal(waitpid(worker, &status, 0), worker);
		if (status) {
			report_failure(status);
			failures++;
		}
	}
	return failures;
}

static bool read_configuration(void)
{
	const char *progress = getenv("FI_ONLOAD_PROGRESS");
	const char *links = getenv("FI_ONLOAD_LINKS");

	configuration.engine = !progress || strcmp(progress, "caller") != 0;
	for (int link = 0; links && link < FI_ONLOAD_LINK_COUNT; link++) {
		if (strcmp(links, link_names[link]) != 0)
			continue;
		configuration.link = link;
		configuration.link_name = link_names[link];
		configuration.ip = link == FI_ONLOAD_LINK_UDP || link == FI_ONLOAD_LINK_TCP;
		configuration.verbs = link == FI_ONLOAD_LINK_RC || link == FI_ONLOAD_LINK_UD;
	}
	return configuration.link_name;
}

static void prepare(void)
{
	struct fi_param *parameters;
	int count;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	cmocka_set_message_output(CM_OUTPUT_TAP);
	setenv("FI_PROVIDER", "onload", 1);
	setenv("FI_LOG_LEVEL", "warn", 0);
	setenv("FI_LOG_PROV", "onload", 0);
	if (!configuration.verbs)
		setenv("FI_ONLOAD_IFACE", "lo", 0);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	place = mmap(NULL, sizeof(*place), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	log_fd = memfd_create("stderr", 0);
	assert_true(place != MAP_FAILED && log_fd >= 0);
	fcntl(log_fd, F_SETFL, O_APPEND);
	/* Loads the providers once for all workers. */
	OK(fi_getparams(&parameters, &count));
	fi_freeparams(parameters);
}

static int usage(void)
{
	fputs("usage: FI_ONLOAD_LINKS=shm|rc|ud|udp|tcp [FI_ONLOAD_PROGRESS=caller] api-test "
	      "[OPTION]...\n"
	      "                [GROUP | GROUP/TEST | PATTERN]...\n"
	      "  -l          list the tests instead of running them\n"
	      "  -q          leave out the heaviest tests\n"
	      "  -v          show each test's time and the provider's messages\n"
	      "  -w SECONDS  how long a test may take (default: 120)\n",
	      stderr);
	return 2;
}

int main(int argc, char **argv)
{
	bool light = false;
	bool list = false;

	for (int option; (option = getopt(argc, argv, "lqvw:")) != -1;) {
		list |= option == 'l';
		light |= option == 'q';
		verbose |= option == 'v';
		if (option == 'w')
			watchdog_seconds = (unsigned)strtoul(optarg, NULL, 10);
		if (option == '?')
			return usage();
	}
	if (!read_configuration())
		return usage();
	choose(argv + optind, light);
	if (!chosen_count) {
		fputs("api-test: no such test applies to this link and progress setting\n", stderr);
		return 2;
	}
	for (size_t i = 0; list && i < chosen_count; i++)
		puts(chosen[i].name);
	if (list)
		return 0;
	prepare();
	return run_chosen() ? 1 : 0;
}
