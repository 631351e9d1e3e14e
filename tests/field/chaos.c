/*
 * Eight processes use every kind of operation on each other while they are killed, restarted and
 * paused, and packets are lost, repeated and damaged, and paths are cut and restored. CHAOS_SEED
 * and CHAOS_SECONDS choose the run. One of a minute or more also reports the survivors' use of
 * resources, which must stay flat.
 */
#include "tests/field/chaos.h"

#include <sys/mman.h>
#include <sys/wait.h>

#define PERIODS 15
#define LONG_RUN_MS 60000

enum {
	HEAP,
	BUFFERS,
	RESIDENT,
	DESCRIPTORS,
	MAPPINGS,
	RESOURCES
};

/*
 * A coincidence may still raise a pool's size late in a run, and dead peers' rings go
 * with a delay.
 */
static const size_t growth_allowed[RESOURCES] = {256, 4096, 4096, 0, 48};

/* The least of the survivors' sum in a period, since what is in flight comes and goes. */
static size_t floors[PERIODS][RESOURCES];

static struct remote ranks[RANKS];
static unsigned kills, pauses, changes;

struct board *board;
unsigned rank;
uint32_t own_life;
unsigned short dice[3];

static double setting(const char *name, double usual)
{
	const char *text = getenv(name);

	return text && *text ? strtod(text, NULL) : usual;
}

/* The number after `label` in a file of the process's; with no label, the count of its lines. */
static size_t read_proc(pid_t pid, const char *name, const char *label)
{
	char line[512];
	size_t result = 0;

	snprintf(line, sizeof(line), "/proc/%d/%s", pid, name);
	FILE *file = fopen(line, "re");

	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		if (!label)
			result++;
		else if (!strncmp(line, label, strlen(label)))
			result = strtoul(line + strlen(label), NULL, 10);
	}
	fclose(file);
	return result;
}

static void sample(size_t *floor)
{
	size_t use[RESOURCES] = {0};

	for (unsigned i = 0; i < SURVIVORS; i++) {
		const pid_t pid = ranks[i].child.pid;
		char folder[32];

		snprintf(folder, sizeof(folder), "/proc/%d/fd", pid);
		use[HEAP] += board->ranks[i].heap / 1024;
		use[BUFFERS] += board->ranks[i].buffers / 1024;
		use[RESIDENT] += read_proc(pid, "status", "RssAnon:");
		use[DESCRIPTORS] += count_entries(folder);
		use[MAPPINGS] += read_proc(pid, "maps", NULL);
	}
	for (unsigned i = 0; i < RESOURCES; i++)
		if (!floor[i] || use[i] < floor[i])
			floor[i] = use[i];
}

static void report(uint64_t elapsed, const size_t *floor)
{
	printf("# %4llu s: heap %zu KiB, buffers %zu KiB, resident %zu KiB, %zu descriptors, %zu "
	       "mappings; %u "
	       "kills, %llu messages\n",
	       (unsigned long long)elapsed / 1000, floor[HEAP], floor[BUFFERS], floor[RESIDENT],
	       floor[DESCRIPTORS], floor[MAPPINGS], kills, (unsigned long long)board->messages);
	fflush(stdout);
}

/* The first third warms up. The end must come as low as the middle third's highest floor. */
static void assert_flat(void)
{
	for (unsigned resource = 0; resource < RESOURCES; resource++) {
		size_t middle = 0, end = SIZE_MAX;

		for (unsigned i = PERIODS / 3; i < 2 * PERIODS / 3; i++)
			middle = floors[i][resource] > middle ? floors[i][resource] : middle;
		for (unsigned i = PERIODS - 2; i < PERIODS; i++)
			end = floors[i][resource] < end ? floors[i][resource] : end;
		assert_in_range(end, 0, middle + growth_allowed[resource]);
	}
}

static void start_life(void)
{
	own_life = board->ranks[rank].life;
	ranks[rank].child = spawn(live);
}

void seed_dice(void)
{
	dice[1] = (unsigned short)setting("CHAOS_SEED", 1);
}

/* CHAOS_CABLES is a command that changes the network as its argument chooses; 0 mends it all. */
void change_cables(unsigned choice)
{
	char command[512];

	if (!getenv("CHAOS_CABLES"))
		return;
	snprintf(command, sizeof(command), "%s %u", getenv("CHAOS_CABLES"), choice);
	OK(system(command)); /* NOLINT(cert-env33-c) */
	changes++;
}

/* An emulated process needs longer to get going. */
static void mistreat_one(void)
{
	pause_us(roll(configuration.verbs ? 800000 : 200000));
	rank = roll(RANKS);
	/* A rank that has failed its check must not pass for one that was killed. */
	assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
	if (getenv("CHAOS_CABLES") && roll(3)) {
		change_cables(1 + (unsigned)roll(1 << 20));
	} else if (rank >= SURVIVORS && roll(3)) {
		board->ranks[rank].life++;
		kill_remote(&ranks[rank]);
		start_life();
		kills++;
	} else {
		stop_remote(&ranks[rank]);
		pause_us(roll(roll(30) ? 50000 : 1000000));
		OK(kill(ranks[rank].child.pid, SIGCONT));
		pauses++;
	}
}

static void await_messages(void)
{
	for (const uint64_t enough = board->messages + 30; HERE(board->messages < enough);) {
		assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
		pause_us(1000);
	}
}

/* On a loaded machine a rank may need long to get going. */
static void await_all(void)
{
	for (rank = 0; rank < RANKS; rank++)
		while (HERE(board->ranks[rank].ready_life != board->ranks[rank].life))
			await_messages();
	await_messages();
}

static void mistreat(uint64_t duration)
{
	const uint64_t start = now_ms();

	for (unsigned period = 0; period < PERIODS; period++) {
		while (now_ms() < start + duration * (period + 1) / PERIODS) {
			mistreat_one();
			if (board->watching)
				sample(floors[period]);
		}
		if (board->watching) {
			change_cables(0);
			await_messages();
			report(now_ms() - start, floors[period]);
		}
	}
	while (!kills || !pauses)
		mistreat_one();
}

TEST(the_model_holds, ALONE | NO_LINK)
{
	const uint64_t duration = (uint64_t)(1000 * setting("CHAOS_SECONDS", 1));

	seed_dice();
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_true(board != MAP_FAILED);
	board->watching = duration >= LONG_RUN_MS;
	load_drivers();
	for (rank = 0; rank < RANKS; rank++)
		board->ranks[rank].life = 1;
	for (rank = 0; rank < RANKS; rank++, roll(1))
		start_life();
	await_all();
	mistreat(duration);
	change_cables(0);
	await_all();
	board->ending = true;
	for (rank = 0; rank < RANKS; rank++) {
		int status;

		assert_true(wait(&status) > 0);
		assert_int_equal(status, 0);
	}
	printf("# %u kills, %u pauses and %u changes of the network; %llu messages and %llu "
	       "accesses were checked, and %llu "
	       "operations ended with their peer\n",
	       kills, pauses, changes, (unsigned long long)board->messages,
	       (unsigned long long)board->accesses, (unsigned long long)board->errors);
	if (board->watching)
		assert_flat();
}
