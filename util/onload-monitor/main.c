/*
 * onload-monitor: a thread for each thing that it watches, since each can be slow in
 * its own way.
 */
#include <curl/curl.h>
#include <err.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "util/onload-monitor/alerts.h"
#include "util/onload-monitor/checkpoint.h"
#include "util/onload-monitor/fabric/subnet.h"
#include "util/onload-monitor/fabric/sysfs.h"
#include "util/onload-monitor/handover.h"
#include "util/onload-monitor/http.h"
#include "util/onload-monitor/prometheus.h"
#include "util/onload-monitor/record.h"

/* Long enough for Prometheus to scrape a job's last counts, and for an alert to name it. */
#define ENDED_JOB_KEPT_SECONDS 300

/* Processes come by the socket. Scans find those that could not, as from another namespace. */
#define SAMPLES_PER_SCAN 15

/* Routes that lead into a cut are read again after this, then after twice as long, and so on. */
#define REROUTING_SECONDS 1

#define SAMPLES_PER_CLUSTER_READING 5

static struct monitor monitor = {.lock = PTHREAD_MUTEX_INITIALIZER};
static int handover_listener;

/* Waits until `interval` after `start`. False if it is time to stop. */
static bool wait_after(double start, double interval)
{
	struct pollfd stop = {.fd = monitor.stop_fd, .events = POLLIN};

	return poll(&stop, 1, (int)ceil(fmax(start + interval - steady_seconds(), 0) * 1000)) <= 0;
}

static void adopt(void *unused, const struct published *file)
{
	pthread_mutex_lock(&monitor.lock);
	sampler_adopt(&monitor.sampler, file);
	pthread_mutex_unlock(&monitor.lock);
}

static void *receive_files(void *unused)
{
	handover_serve(handover_listener, monitor.stop_fd, adopt, NULL);
	return NULL;
}

/* Takes the fabric. Needs the lock. */
static void publish_fabric(enum fabric_kind kind, struct fabric *fabric)
{
	fabric_free(monitor.fabrics[kind]);
	monitor.fabrics[kind] = fabric;
	record_fabric(&monitor, fabric);
	alerts_update(&monitor);
}

static void sample(bool scan, bool last)
{
	/* No other thread replaces the local fabric, so this one may read it unlocked. */
	struct fabric *local =
		sysfs_read(monitor.options.sysfs, monitor.host, monitor.fabrics[FABRIC_LOCAL]);

	if (scan)
		files_scan(adopt, NULL);
	pthread_mutex_lock(&monitor.lock);
	const double time = wall_seconds();
	sampler_sample(&monitor.sampler);
	publish_fabric(FABRIC_LOCAL, local);
	record_jobs(&monitor, time, last);
	sampler_expire(&monitor.sampler, ENDED_JOB_KEPT_SECONDS);
	pthread_mutex_unlock(&monitor.lock);
}

static void *watch_subnet(void *unused)
{
	const struct options *options = &monitor.options;
	struct subnet subnet = {.device = options->device,
				.device_port = options->device_port,
				.management.m_key = options->m_key};
	const char *problem = NULL;
	double discover_at = 0;
	double patience = REROUTING_SECONDS;
	double start;

	pthread_mutex_lock(&monitor.lock);
	subnet.recalled = recall_fabric(&monitor, FABRIC_SUBNET);
	pthread_mutex_unlock(&monitor.lock);
	do {
		start = steady_seconds();
		if (start >= discover_at) {
			const char *failure = subnet_discover(&subnet);

			if (failure && failure != problem)
				warnx("not sweeping a subnet: %s", failure);
			problem = failure;
			const bool unsettled = !failure && fabric_awaits_rerouting(subnet.fabric);
			discover_at = start + fmin(unsettled ? patience : INFINITY,
						   options->discover_interval);
			patience = unsettled ? 2 * patience : REROUTING_SECONDS;
		}
		if (subnet.fabric && subnet_sweep(&subnet))
			discover_at = 0;
		pthread_mutex_lock(&monitor.lock);
		monitor.sweep_problem = problem;
		if (subnet.fabric)
			publish_fabric(FABRIC_SUBNET, fabric_copy(subnet.fabric));
		pthread_mutex_unlock(&monitor.lock);
	} while (wait_after(start, options->sweep_interval));
	subnet_close(&subnet);
	return NULL;
}

static void clear_cluster(struct cluster *cluster)
{
	ledger_clear(&cluster->ledger);
	json_decref(cluster->alerts);
}

static void *watch_cluster(void *unused)
{
	do {
		struct cluster cluster = {0};

		prometheus_read(monitor.options.prometheus, &cluster);
		pthread_mutex_lock(&monitor.lock);
		if (*cluster.problem) {
			prometheus_doubt(&monitor.cluster);
			memcpy(monitor.cluster.problem, cluster.problem, sizeof(cluster.problem));
			clear_cluster(&cluster);
		} else {
			clear_cluster(&monitor.cluster);
			monitor.cluster = cluster;
		}
		pthread_mutex_unlock(&monitor.lock);
	} while (wait_after(steady_seconds(),
			    SAMPLES_PER_CLUSTER_READING * monitor.options.interval));
	return NULL;
}

/* The signal is never read, so every thread sees it. */
static int open_stop_fd(void)
{
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	const int fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (fd < 0)
		err(EXIT_FAILURE, "cannot watch for signals");
	return fd;
}

static void set_up(void)
{
	char host[OL_STATS_HOST_MAX + 1] = "";

	/* Otherwise each thread would keep the memory of its largest answer. */
	mallopt(M_ARENA_MAX, 1);
	curl_global_init(CURL_GLOBAL_DEFAULT);
	json_object_seed(0);
	gethostname(host, sizeof(host) - 1);
	clean_text(monitor.host, sizeof(monitor.host), host, sizeof(host));
	monitor.stop_fd = open_stop_fd();
	monitor.history =
		history_open(monitor.options.history, monitor.host, monitor.options.history_bytes);
	monitor.cluster.ledger.by_node = true;
	sampler_init(&monitor.sampler);
	checkpoint_restore(&monitor);
	alerts_restore(&monitor);
	monitor.fabrics[FABRIC_LOCAL] = recall_fabric(&monitor, FABRIC_LOCAL);
	handover_listener = handover_listen();
	if (handover_listener < 0)
		warn("jobs shorter than --interval will be missed, as another program has the "
		     "socket "
		     "@onload-monitor.%u",
		     geteuid());
}

static void run(int listener)
{
	void *(*const tasks[])(void *) = {
		handover_listener >= 0 ? receive_files : NULL,
		monitor.options.sweep ? watch_subnet : NULL,
		monitor.options.prometheus ? watch_cluster : NULL,
	};
	pthread_t threads[ol_count_of(tasks)];
	double start = steady_seconds();

	sample(true, false);
	for (size_t i = 0; i < ol_count_of(tasks); i++)
		if (tasks[i] && pthread_create(&threads[i], NULL, tasks[i], NULL))
			errx(EXIT_FAILURE, "cannot start a thread");
	struct MHD_Daemon *server = http_start(&monitor, listener);
	for (unsigned count = 1; wait_after(start, monitor.options.interval); count++) {
		start = steady_seconds();
		sample(handover_listener < 0 || count % SAMPLES_PER_SCAN == 0, false);
	}
	http_stop(server);
	for (size_t i = 0; i < ol_count_of(tasks); i++)
		if (tasks[i])
			pthread_join(threads[i], NULL);
	sample(false, true);
}

int main(int argc, char **argv)
{
	options_parse(&monitor.options, argc, argv);
	const int listener = http_listen(&monitor.options);

	set_up();
	run(listener);
	history_close(monitor.history);
	return EXIT_SUCCESS;
}
