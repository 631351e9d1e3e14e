#include <dirent.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <malloc.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "api/endpoint.h"
#include "tests/field/field.h"

#define ECHO_TAG 0xec40

struct command {
	order *body; /* NULL: close and leave */
	size_t argument;
};

static const struct options *remote_options;

static void obey(int socket)
{
	char parent_name[NAME_BYTES];
	char name[NAME_BYTES] = {0};
	struct command command;

	assert_int_equal(read(socket, parent_name, NAME_BYTES), NAME_BYTES);
	struct peer *peer = open_peer(remote_options);
	const fi_addr_t parent = insert_name(peer->av, parent_name);
	const struct region region = expose(peer, HUGE);

	OK(fi_getname(&peer->ep->fid, name, &(size_t){NAME_BYTES}));
	tell(socket, name, NAME_BYTES);
	tell(socket, &region, sizeof(region));
	while (hear(socket, &command, sizeof(command)), command.body) {
		command.body(peer, parent, command.argument);
		tell(socket, "", 1);
	}
}

struct remote start_remote(const struct options *options)
{
	remote_options = options;
	return (struct remote){.child = spawn(obey)};
}

void introduce_remote(struct peer *peer, struct remote *remote)
{
	char name[NAME_BYTES] = {0};

	OK(fi_getname(&peer->ep->fid, name, &(size_t){NAME_BYTES}));
	tell(remote->child.socket, name, NAME_BYTES);
	hear(remote->child.socket, remote->name, NAME_BYTES);
	hear(remote->child.socket, &remote->region, sizeof(remote->region));
	remote->address = insert_name(peer->av, remote->name);
}

void begin_order(const struct remote *remote, order *body, size_t argument)
{
	tell(remote->child.socket, &(struct command){body, argument}, sizeof(struct command));
}

void end_order(const struct remote *remote)
{
	hear(remote->child.socket, &(char){0}, 1);
}

static void send_back(struct peer *peer, fi_addr_t parent, size_t size)
{
	const struct message message = {blank(size), size, .tag = ECHO_TAG};

	POST(try_receive(peer->ep, parent, &message));
	DONE(peer, RECEIVED);
	POST(try_send(peer->ep, parent, &message));
	DONE(peer, SENT);
}

void echo(struct peer *peer, const struct remote *remote, size_t size)
{
	struct message message = {patterned(size, size), size, .tag = ECHO_TAG,
				  .context = &message};

	begin_order(remote, send_back, size);
	POST(try_send(peer->ep, remote->address, &message));
	DONE(peer, &message);
	message.data = blank(size);
	POST(try_receive(peer->ep, remote->address, &message));
	DONE(peer, &message);
	assert_pattern(message.data, size, size);
	end_order(remote);
}

void send_tag(struct peer *peer, fi_addr_t parent, size_t tag)
{
	POST(try_send(peer->ep, parent, MESSAGE(.tag = tag, .flags = FI_DELIVERY_COMPLETE)));
	DONE(peer, SENT);
}

void set_deaf(struct peer *peer, fi_addr_t parent, size_t deaf)
{
	struct sock_filter keep = BPF_STMT(BPF_RET | BPF_K, deaf ? 0 : UINT32_MAX);
	const struct sock_fprog filter = {1, &keep};
	unsigned found = 0;

	for (int fd = 0; fd < 256; fd++) {
		int protocol;

		if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol,
			       &(socklen_t){sizeof(protocol)}))
			continue;
		if (protocol == IPPROTO_UDP)
			found += !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter,
					     sizeof(filter));
		/* Only root may filter a TCP socket. */
		if (protocol == IPPROTO_TCP)
			setsockopt(fd, IPPROTO_IP, IP_MINTTL, &(int){deaf ? 255 : 0}, sizeof(int));
	}
	assert_int_not_equal(found, 0);
}

unsigned reach(struct peer *a, fi_addr_t to)
{
	for (unsigned failures = 0;; failures++) {
		POST(try_send(a->ep, to, MESSAGE(.tag = 1, .flags = FI_DELIVERY_COMPLETE)));
		if (!HERE(outcome(a, SENT)).entry.err)
			return failures;
	}
}

static void signal_and_wait(pid_t pid, int number)
{
	int status;

	OK(kill(pid, number));
	assert_int_equal(waitpid(pid, &status, WUNTRACED), pid);
	assert_int_equal(WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status), number);
}

void stop_remote(const struct remote *remote)
{
	signal_and_wait(remote->child.pid, SIGSTOP);
}

void kill_remote(const struct remote *remote)
{
	signal_and_wait(remote->child.pid, SIGKILL);
	close(remote->child.socket);
}

void finish_remote(const struct remote *remote)
{
	begin_order(remote, NULL, 0);
	join(remote->child);
}

void assert_lost(struct peer *peer, void *op_context, const struct remote *remote)
{
	const bool may_be_early = peer->early_count;
	const struct fi_cq_err_entry entry = outcome(peer, op_context).entry;
	char wanted[OL_NAME_TEXT_MAX];

	fi_av_straddr(peer->av, remote->name, wanted, &(size_t){sizeof(wanted)});
	assert_int_not_equal(entry.err, 0);
	assert_non_null(entry.err_data);
	/* The text of an entry that was put aside has been overwritten since. */
	const char *name = wanted + strlen("onload://");

	if (!may_be_early)
		assert_non_null(strstr(entry.err_data, name));
	assert_true(was_alerted(name));
}

void drop_failed_injects(struct peer *peer)
{
	for (; peer->early_count; peer->early_count--) {
		const struct fi_cq_err_entry *entry = &peer->early[peer->early_count - 1].entry;

		assert_true(entry->err && !entry->op_context);
	}
	for (struct completion next; read_completion(peer->cq, &next);)
		assert_true(next.entry.err && !next.entry.op_context);
}

void load_drivers(void)
{
	struct fi_info *info = NULL;

	if (configuration.verbs)
		OK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
}

void idle(unsigned milliseconds)
{
	for (const uint64_t end = now_ms() + milliseconds; now_ms() < end; pause_us(500))
		progress();
}

size_t times_said(const char *text)
{
	size_t count = 0;

	for (const char *at = recent_messages(); (at = strstr(at, text)); at++)
		count++;
	return count;
}

bool was_alerted(const char *text)
{
	for (const char *line = recent_messages(); *line; line += strspn(line, "\n")) {
		const size_t length = strcspn(line, "\n");

		if (!strncmp(line, "onload: ", 8) && memmem(line, length, text, strlen(text)))
			return true;
		line += length;
	}
	return false;
}

void reinsert(struct peer *peer, struct remote *remote)
{
	OK(fi_av_remove(peer->av, &remote->address, 1, 0));
	remote->address = insert_name(peer->av, remote->name);
}

size_t count_entries(const char *folder)
{
	struct dirent **entries;
	const int count = scandir(folder, &entries, NULL, NULL);

	assert_true(count >= 2);
	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	return (size_t)count - 2;
}

uint64_t report_time(const char *what, uint64_t start)
{
	const uint64_t taken = now_ms() - start;

	printf("# %s after %" PRIu64 " ms\n", what, taken);
	return taken;
}

/* Without the baton, as a monitor reads. */
__attribute__((no_sanitize("thread"))) size_t unexpected_bytes(const struct peer *peer)
{
	const struct ol_ep *ep = ol_container_of(peer->ep, struct ol_ep, fid);

	return ep->endpoint->proto->unexpected_bytes;
}

__attribute__((no_sanitize("thread"))) uint64_t control_frames(const struct peer *peer)
{
	const struct ol_stats_endpoint *stats =
		ol_container_of(peer->ep, struct ol_ep, fid)->endpoint->proto->stats;

	return stats->frames_by_engine + stats->frames_by_caller;
}

size_t heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}
