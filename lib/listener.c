#include "listener.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"

#define CALLERS_MAX 64
#define BACKLOG_MAX 1024
#define HANDSHAKE_TIME (30 * OL_SECOND)
#define PAUSE_WHEN_EXHAUSTED (50 * OL_MS)
/* Descriptors that must be free for a client to be taken, and so many more for each handshake. */
#define HEADROOM 32
#define HEADROOM_EACH 3

enum {
	SOURCE_STOP,
	SOURCE_LISTENER,
	SOURCE_CALLERS,
};

/* A client in its handshake. It gets an endpoint only after a valid hello. */
struct caller {
	int socket;
	struct lw_connection *connection;
	uint64_t deadline;
	size_t filled;
	union {
		struct lw_hello hello;
		uint64_t proof;
	} record;
};

struct listener {
	struct lwrdma handle;
	pthread_t thread;
	int stop;  /* an eventfd */
	int ready; /* a semaphore eventfd that counts what lwrdma_accept() can return */

	struct caller callers[CALLERS_MAX]; /* the thread's alone */
	size_t caller_count;
	int spare; /* a descriptor that is given up in order to refuse a client */

	pthread_mutex_t lock; /* over the rest, and the connections in the backlog */
	struct lw_connection *backlog[BACKLOG_MAX];
	size_t backlog_count;
	/* Clients that went, with nothing to receive from them, are only counted. */
	uint64_t closed_count;
	uint64_t dead_count;
};

static struct listener *listener_of(lwrdma *handle)
{
	return ol_container_of(handle, struct listener, handle);
}

static void drop_caller(struct caller *caller)
{
	if (caller->connection)
		lw_connection_destroy(caller->connection, false);
	else if (caller->socket >= 0)
		close(caller->socket);
}

static void refuse(int socket, int cause)
{
	const struct lw_hello hello = {
		.magic = LW_MAGIC, .version = LW_WIRE_VERSION, .refusal = (uint16_t)cause};

	lw_net_write(socket, &hello, sizeof(hello));
}

static int copy_descriptor(int descriptor)
{
	return fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
}

/* The provider opens descriptors after a client has been answered, and so does the server. */
static bool has_headroom(const struct listener *listener)
{
	const size_t wanted = HEADROOM + HEADROOM_EACH * listener->caller_count;
	struct rlimit limit;
	size_t found = 0;

	getrlimit(RLIMIT_NOFILE, &limit);
	/* The kernel gives the lowest number that is free, so the highest are the last to go. */
	for (int number = (int)ol_min(limit.rlim_cur, INT_MAX); number-- && found < wanted;)
		found += fcntl(number, F_GETFD) < 0;
	return found == wanted;
}

static bool is_backlog_full(struct listener *listener)
{
	size_t count = 0;

	for (size_t i = 0; i < listener->caller_count; i++)
		count += listener->callers[i].connection != NULL;
	pthread_mutex_lock(&listener->lock);
	count += listener->backlog_count;
	pthread_mutex_unlock(&listener->lock);
	return count >= BACKLOG_MAX;
}

static bool answer_hello(struct listener *listener, struct caller *caller)
{
	if (!lw_hello_is_valid(&caller->record.hello) || caller->record.hello.refusal)
		return false;
	const int cause = is_backlog_full(listener) ? EUSERS : has_headroom(listener) ? 0 : EMFILE;

	if (cause) {
		refuse(caller->socket, cause);
		return false;
	}
	caller->connection = lw_connection_create(listener->handle.site, caller->socket);
	if (!caller->connection) {
		caller->socket = -1;
		return false;
	}
	caller->filled = 0;
	/* The client reads as soon as it has the hello, and may do so only once it has been met. */
	if (!lw_connection_open(caller->connection) &&
	    !lw_connection_meet(caller->connection, &caller->record.hello) &&
	    !lw_connection_say_hello(caller->connection))
		return true;
	refuse(caller->socket, lw_system_cause());
	return false;
}

static void admit(struct listener *listener, struct caller *caller)
{
	if (caller->record.proof != caller->connection->directory.listings.proof)
		return;
	pthread_mutex_lock(&listener->lock);
	if (listener->backlog_count < BACKLOG_MAX) {
		listener->backlog[listener->backlog_count++] = caller->connection;
		/*
		 * The count comes first, so that once a client has connected, accepting it never
		 * waits.
		 */
		eventfd_write(listener->ready, 1);
		lw_net_write(caller->socket, &(uint8_t){1}, 1);
		*caller = (struct caller){.socket = -1};
	}
	pthread_mutex_unlock(&listener->lock);
}

/* Returns whether the handshake goes on. */
static bool hear_caller(struct listener *listener, struct caller *caller)
{
	const size_t size =
		caller->connection ? sizeof(caller->record.proof) : sizeof(caller->record.hello);

	if (!lw_net_read_some(caller->socket, &caller->record, size, &caller->filled))
		return false;
	if (caller->filled < size)
		return true;
	if (!caller->connection)
		return answer_hello(listener, caller);
	admit(listener, caller);
	return false;
}

static void hear_callers(struct listener *listener, const struct pollfd *sources)
{
	const uint64_t now = ol_now();
	size_t kept = 0;

	for (size_t i = 0; i < listener->caller_count; i++) {
		struct caller caller = listener->callers[i];

		listener->callers[i].connection = NULL;
		if (now < caller.deadline &&
		    (!sources[i].revents || hear_caller(listener, &caller)))
			listener->callers[kept++] = caller;
		else
			drop_caller(&caller);
	}
	listener->caller_count = kept;
}

/* With no descriptor free, a client would wait in the kernel's queue and never learn why. */
static bool refuse_with_spare(struct listener *listener)
{
	if (listener->spare >= 0)
		close(listener->spare);
	const int socket = lw_net_accept(listener->handle.socket);

	if (socket >= 0) {
		refuse(socket, EMFILE);
		close(socket);
	}
	listener->spare = copy_descriptor(listener->stop);
	return socket >= 0;
}

static void take_caller(struct listener *listener)
{
	const int socket = lw_net_accept(listener->handle.socket);

	if (socket >= 0)
		listener->callers[listener->caller_count++] =
			(struct caller){.socket = socket, .deadline = ol_now() + HANDSHAKE_TIME};
	else if (errno != EAGAIN && errno != ECONNABORTED &&
		 (errno != EMFILE || !refuse_with_spare(listener)))
		lw_ready_by(listener->stop, POLLIN, ol_now() + PAUSE_WHEN_EXHAUSTED);
}

static struct lw_connection *take_from_backlog(struct listener *listener, size_t index)
{
	struct lw_connection *const connection = listener->backlog[index];

	for (listener->backlog_count--; index < listener->backlog_count; index++)
		listener->backlog[index] = listener->backlog[index + 1];
	return connection;
}

static bool went_without_a_word(struct lw_connection *connection)
{
	if (connection->ended)
		return false;
	lw_connection_check_peer(connection, 0);
	if (connection->ended == LWRDMA_ECLOSED)
		return !connection->promised.messages && !connection->promised.notifications;
	while (connection->ended && lw_progress(connection))
		continue;
	return connection->ended && !connection->seen.messages && !connection->seen.notifications;
}

/*
 * Closes the backlog's connections whose clients have gone, or a server that never accepts would
 * keep an endpoint for each.
 */
static void sweep_backlog(struct listener *listener)
{
	pthread_mutex_lock(&listener->lock);
	for (size_t i = listener->backlog_count; i--;) {
		if (!went_without_a_word(listener->backlog[i]))
			continue;
		if (listener->backlog[i]->ended == LWRDMA_ECLOSED)
			listener->closed_count++;
		else
			listener->dead_count++;
		lw_connection_destroy(take_from_backlog(listener, i), false);
	}
	pthread_mutex_unlock(&listener->lock);
}

static size_t list_sources(struct listener *listener, struct pollfd *sources)
{
	size_t count = SOURCE_CALLERS;

	sources[SOURCE_STOP] = (struct pollfd){.fd = listener->stop, .events = POLLIN};
	sources[SOURCE_LISTENER] = (struct pollfd){
		.fd = listener->caller_count < CALLERS_MAX ? listener->handle.socket : -1,
		.events = POLLIN};
	for (size_t i = 0; i < listener->caller_count; i++)
		sources[count++] =
			(struct pollfd){.fd = listener->callers[i].socket, .events = POLLIN};
	/* If the connection is accepted meanwhile, the worst outcome is a needless sweep. */
	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->backlog_count; i++)
		if (!listener->backlog[i]->ended)
			sources[count++] = (struct pollfd){
				.fd = listener->backlog[i]->handle.socket, .events = POLLRDHUP};
	pthread_mutex_unlock(&listener->lock);
	return count;
}

static void *serve(void *argument)
{
	struct listener *const listener = argument;
	struct pollfd sources[SOURCE_CALLERS + CALLERS_MAX + BACKLOG_MAX];

	for (;;) {
		const size_t count = list_sources(listener, sources);
		bool hung_up = false;

		lw_poll_until(sources, count,
			      listener->caller_count ? listener->callers[0].deadline : OL_NEVER);
		if (sources[SOURCE_STOP].revents)
			return NULL;
		for (size_t i = SOURCE_CALLERS + listener->caller_count; i < count; i++)
			hung_up |= sources[i].revents != 0;
		if (hung_up)
			sweep_backlog(listener);
		hear_callers(listener, sources + SOURCE_CALLERS);
		if (sources[SOURCE_LISTENER].revents)
			take_caller(listener);
	}
}

static int start_thread(struct listener *listener)
{
	listener->stop = eventfd(0, EFD_CLOEXEC);
	listener->ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	if (listener->stop < 0 || listener->ready < 0 ||
	    (listener->spare = copy_descriptor(listener->stop)) < 0)
		return lw_fail_system(-errno, "make a descriptor");
	const int cause = ol_thread_create(&listener->thread, "lwrdma-listener", serve, listener);

	return cause ? lw_fail_system(-cause, "start a thread") : 0;
}

static void release(struct listener *listener)
{
	const int descriptors[] = {listener->handle.socket, listener->stop, listener->ready,
				   listener->spare};

	for (size_t i = 0; i < ol_count_of(descriptors); i++)
		if (descriptors[i] >= 0)
			close(descriptors[i]);
	if (listener->handle.site)
		lw_site_release(listener->handle.site);
	pthread_mutex_destroy(&listener->lock);
	free(listener);
}

int lwrdma_listen(const char *host, int port, lwrdma **listener)
{
	if (!listener)
		return lw_fail(LWRDMA_EINVAL, "the place for the listener is null");
	*listener = NULL;
	struct listener *const self = calloc(1, sizeof(*self));

	if (!self)
		return lw_fail_system(-FI_ENOMEM, "listen");
	const int socket = lw_net_listen(host, port);

	self->handle = (struct lwrdma){.is_listener = true, .socket = socket};
	self->stop = self->ready = self->spare = -1;
	pthread_mutex_init(&self->lock, NULL);
	int error = socket < 0 ? socket : lw_site_open(socket, &self->handle.site);

	if (error || (error = start_thread(self)))
		release(self);
	else
		*listener = &self->handle;
	return error;
}

/* The oldest that is whole, or else a stand-in for a client that has gone. */
static struct lw_connection *next_connection(struct listener *listener)
{
	if (listener->backlog_count)
		return take_from_backlog(listener, 0);
	struct lw_connection *const connection = lw_connection_create(listener->handle.site, -1);

	if (!connection) {
		eventfd_write(listener->ready, 1);
	} else if (listener->closed_count) {
		listener->closed_count--;
		connection->ended = LWRDMA_ECLOSED;
	} else {
		listener->dead_count--;
		connection->ended = LWRDMA_EDEAD;
	}
	return connection;
}

int lwrdma_accept(lwrdma *listener, lwrdma **connection, int timeout)
{
	const uint64_t deadline = lw_deadline(timeout);

	if (!listener || !listener->is_listener || !connection)
		return lw_fail(LWRDMA_EINVAL,
			       "accepting takes a listener and a place for the result");
	struct listener *const self = listener_of(listener);

	*connection = NULL;
	while (eventfd_read(self->ready, &(eventfd_t){0}))
		if (!lw_ready_by(self->ready, POLLIN, deadline))
			return lw_fail_plainly(LWRDMA_ETIMEDOUT);
	pthread_mutex_lock(&self->lock);
	struct lw_connection *const next = next_connection(self);

	pthread_mutex_unlock(&self->lock);
	if (!next)
		return LWRDMA_ESYSTEM;
	*connection = &next->handle;
	return 0;
}

int lw_listener_descriptor(lwrdma *handle)
{
	return listener_of(handle)->ready;
}

void lw_listener_destroy(lwrdma *handle)
{
	struct listener *const listener = listener_of(handle);

	eventfd_write(listener->stop, 1);
	pthread_join(listener->thread, NULL);
	for (size_t i = 0; i < listener->caller_count; i++)
		drop_caller(&listener->callers[i]);
	for (size_t i = 0; i < listener->backlog_count; i++)
		lw_connection_destroy(listener->backlog[i], true);
	lw_directory_clear(&handle->site->shared);
	release(listener);
}
