/* What runs out, at each point from fi_getinfo to the first message, on both of its sides. */
#include <errno.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/field/field.h"
#include "tests/field/sabotage.h"

#define MESSAGE_SIZE 20000 /* takes the rendezvous on every link */
#define POLLS_FAILED 8	   /* a poll is repeated any number of times, so only the first are tried */
#define TRIAL_SECONDS 60

struct objects {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_mr *mr;
	struct fid_ep *from;
	struct fid_ep *to;
};

struct footprint {
	long descriptors;
	long blocks;
	long own_blocks;
	long mapped_bytes;
};

/* Shared with the process of each trial, so that all are the provider's first use. */
static struct trial {
	struct sabotage sabotage;
	bool served;
	struct footprint left;
} * trial;

static size_t ample; /* descriptors, while their limit is lower; else 0 */

static void limit_descriptors(size_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static bool open_end(struct objects *objects, struct fid_ep **ep)
{
	return !fi_endpoint(objects->domain, objects->info, ep, NULL) &&
	       !fi_ep_bind(*ep, &objects->av->fid, 0) &&
	       !fi_ep_bind(*ep, &objects->cq->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(*ep);
}

static bool open_objects(struct objects *objects, const struct fi_info *hints)
{
	static uint64_t word;
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};

	return !fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &objects->info) &&
	       !fi_fabric(objects->info->fabric_attr, &objects->fabric, NULL) &&
	       !fi_domain(objects->fabric, objects->info, &objects->domain, NULL) &&
	       !fi_av_open(objects->domain, &(struct fi_av_attr){0}, &objects->av, NULL) &&
	       !fi_cq_open(objects->domain, &cq, &objects->cq, NULL) &&
	       !fi_mr_reg(objects->domain, &word, sizeof(word), REMOTE_ACCESS, 0, 0, 0,
			  &objects->mr, NULL) &&
	       open_end(objects, &objects->from) && open_end(objects, &objects->to);
}

static bool pass_message(const struct objects *objects)
{
	static uint8_t out[MESSAGE_SIZE], into[MESSAGE_SIZE];
	char name[NAME_BYTES];
	fi_addr_t address;

	fill_pattern(out, sizeof(out), 1);
	memset(into, 0, sizeof(into));
	OK(fi_getname(&objects->to->fid, name, &(size_t){sizeof(name)}));
	if (fi_av_insert(objects->av, name, 1, &address, 0, NULL) != 1 ||
	    try_receive(objects->to, FI_ADDR_UNSPEC, MESSAGE(into, sizeof(into))) ||
	    try_send(objects->from, address, MESSAGE(out, sizeof(out))))
		return false;
	for (int count = 0; count < 2; count++) {
		struct completion next;

		while (!HERE(read_completion(objects->cq, &next))) {
			/* The tcp link says that it lacks descriptors, and waits for them. */
			if (ample && configuration.link == FI_ONLOAD_LINK_TCP &&
			    was_said("ulimit -n"))
				limit_descriptors(ample);
			pause_us(20);
		}
		if (next.entry.err)
			return false;
	}
	assert_pattern(into, sizeof(into), 1);
	return true;
}

/* False if a step reported an error. All that was opened is closed. `armed` is set until then. */
static bool attempt(atomic_bool *armed)
{
	struct fi_info *hints = make_hints(&(struct options){0});
	struct objects objects = {0};

	*armed = true;
	const bool served = HERE(open_objects(&objects, hints)) && pass_message(&objects);
	void *const opened[] = {objects.from, objects.to,     objects.mr,    objects.cq,
				objects.av,   objects.domain, objects.fabric};

	*armed = false;
	FOR_EACH(object, opened)
	if (*object)
		OK(fi_close(*object));
	fi_freeinfo(objects.info);
	fi_freeinfo(hints);
	return served;
}

static bool attempt_unharmed(void)
{
	static atomic_bool unread;

	return attempt(&unread);
}

static struct footprint footprint(void)
{
	const long descriptors = (long)count_entries("/proc/self/fd");
	FILE *file = fopen("/proc/self/statm", "re");
	char text[128];

	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	const struct mallinfo2 heap = mallinfo2();

	return (struct footprint){descriptors, blocks_in_use(), own_blocks_in_use(),
				  strtol(text, NULL, 10) * getpagesize() -
					  (long)(heap.arena + heap.hblkhd)};
}

/* A second attempt shows that nothing was spoilt, but over verbs it takes too long in a guest. */
static void *fail_and_recover(void *unused)
{
	trial->served = attempt(&trial->sabotage.armed);
	assert_true(configuration.verbs || attempt_unharmed());
	trial->left = footprint();
	_exit(0);
}

static int run_trial(int kind, unsigned turn)
{
	int status;

	*trial = (struct trial){.sabotage = {.kind = kind, .turn = turn}};
	forget_messages();
	fflush(stdout);
	const pid_t pid = fork_dependent();
	if (!pid) {
		alarm(TRIAL_SECONDS);
		mallopt(M_ARENA_MAX, 1);
		mallopt(M_PERTURB, 0x5a);
		run_sabotaged(&trial->sabotage, fail_and_recover);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status;
}

/* If a call fails while it looks for devices, it keeps more memory, and may hide the device. */
static bool may_upset_libibverbs(int kind)
{
	return configuration.verbs && kind != ALLOCATION && kind != SYS_ioctl;
}

static bool remedy_was_given(int kind)
{
	if (may_upset_libibverbs(kind) && (was_said("libibverbs does not see") ||
					   was_said("No such file or directory; let this user")))
		return true;
	/* libibverbs passes some errors on as EINVAL. */
	if (configuration.verbs && was_said("Invalid argument; see the kernel's log"))
		return true;
	if (error_of(kind) == EMFILE)
		return was_said("descriptors are in use; raise `ulimit -n`");
	if (error_of(kind) == EAGAIN)
		return was_said("raise `ulimit -u`");
	return was_said("out of memory; free some") || was_said("KiB); raise `ulimit -l`");
}

/* NULL if all is as it should be. */
static const char *fault_of(int kind, unsigned turn, const struct footprint *usual)
{
	const int status = run_trial(kind, turn);

	if (status)
		return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
					   : "its process ended badly";
	if (!trial->served && !remedy_was_given(kind))
		return "no message gave the remedy";
	if (trial->left.descriptors > usual->descriptors)
		return "a descriptor was leaked";
	if (trial->left.own_blocks > usual->own_blocks ||
	    (trial->left.blocks > usual->blocks && !may_upset_libibverbs(kind)))
		return "a block was leaked";
	if (usual->blocks && trial->left.mapped_bytes > usual->mapped_bytes)
		return "a mapping was leaked";
	return NULL;
}

static unsigned turns_of(const struct sabotage *census, int kind)
{
	const bool polled = kind == SYS_recvfrom || kind == SYS_recvmmsg || kind == SYS_recvmsg;

	return polled && census->seen[kind] > POLLS_FAILED ? POLLS_FAILED : census->seen[kind];
}

/* Returns how many failures named this text. */
static unsigned fail_each(int first_kind, int last_kind, const char *text)
{
	static struct trial census;
	unsigned trials = 0, reported = 0, naming = 0, faults = 0;

	trial = mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	assert_true(trial != MAP_FAILED);
	load_drivers();
	OK(run_trial(0, 0));
	memcpy(&census, trial, sizeof(census));
	assert_true(census.served);
	for (int kind = first_kind; kind <= last_kind; kind++) {
		for (unsigned turn = 1; turn <= turns_of(&census.sabotage, kind);
		     turn++, trials++) {
			const char *fault = fault_of(kind, turn, &census.left);

			reported += !trial->served;
			naming += was_said(text);
			faults += fault != NULL;
			if (fault)
				printf("# call %u of kind %d: %s; it said: %.600s\n", turn, kind,
				       fault, recent_messages());
		}
	}
	printf("# %u calls were failed in turn, and %u of them ended the attempt\n", trials,
	       reported);
	fflush(stdout);
	assert_int_equal(faults, 0);
	return naming;
}

TEST(each_allocation_may_fail, ALONE | NO_LINK | HEAVY)
{
	assert_true(fail_each(ALLOCATION, ALLOCATION, "out of memory") > 10);
}

TEST(each_system_call_may_fail, ALONE | NO_LINK | HEAVY)
{
	assert_true(fail_each(0, ALLOCATION - 1, "ulimit -n") > 5);
}

/* Each reaches the kernel as an ioctl. */
TEST(each_verbs_call_may_fail, ALONE | NO_LINK | RC_ONLY)
{
	assert_true(fail_each(SYS_ioctl, SYS_ioctl, "FI_ONLOAD_QUEUE_PAIRS") > 0);
}

/* UBSan needs descriptors of its own. */
TEST(each_descriptor_may_be_the_last, ALONE | NO_LINK | HEAVY)
{
	assert_true(attempt_unharmed());
	const size_t at_rest = count_entries("/proc/self/fd");
	size_t limit = at_rest - 1; /* counting took one */

	ample = at_rest + 100;
	for (bool served = false; !served; limit++) {
		forget_messages();
		limit_descriptors(limit);
		served = attempt_unharmed() &&
			 !(configuration.link == FI_ONLOAD_LINK_TCP && was_said("ulimit -n"));
		limit_descriptors(ample);
		assert_true(served || was_said("ulimit -n"));
		assert_false(was_said("no RDMA device") || was_said("does not see"));
		assert_int_equal(count_entries("/proc/self/fd"), at_rest);
	}
	assert_true(limit > at_rest + 3);
}
