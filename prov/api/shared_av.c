/*
 * The creator holds the name as an abstract Unix socket, and the list as a memfd, so nothing
 * outlives a killed job. Others learn its process id by connecting, and open the memfd through
 * /proc; the creator takes no part in that.
 */
#include "api/shared_av.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"

#define NAME_MAX_LENGTH 80
#define CAPACITY_MIN 65536 /* pages that are never written cost nothing */
#define CAPACITY_MAX (1U << 24)
#define JOIN_TRIES 1000

/* Followed by as many names as there are addresses. The 2 in the label is this layout's version. */
struct table {
	_Atomic uint64_t count; /* stored with release, after the entry that it adds */
	uint64_t socket_names;
	fi_addr_t addresses[];
};

#define ENTRY_SIZE (sizeof(fi_addr_t) + sizeof(struct ol_name))

struct ol_shared_av {
	struct table *table;
	size_t capacity;
	bool read_only;
	int memory_fd; /* writers lock it */
	int name_fd;   /* only the creator's stays open */
	struct sockaddr_un label;
};

static size_t table_size(size_t capacity)
{
	return sizeof(struct table) + capacity * ENTRY_SIZE;
}

static struct ol_name *names_of(const struct ol_shared_av *shared)
{
	return (struct ol_name *)&shared->table->addresses[shared->capacity];
}

static const char *label_text(const struct ol_shared_av *shared)
{
	return shared->label.sun_path + 1;
}

static int map_table(struct ol_shared_av *shared)
{
	shared->table = ol_memfd_map(shared->memory_fd, table_size(shared->capacity));
	return shared->table ? 0 : -FI_ENOMEM;
}

static int create(struct ol_shared_av *shared, size_t count, bool socket_names)
{
	shared->capacity = ol_max(count, CAPACITY_MIN);
	shared->memory_fd = ol_memfd_create(label_text(shared), table_size(shared->capacity));

	const int error = shared->memory_fd < 0 ? shared->memory_fd : map_table(shared);
	if (error)
		return error;
	shared->table->socket_names = socket_names;
	return listen(shared->name_fd, SOMAXCONN)
		       ? ol_fail_system(errno, "publish a shared address vector")
		       : 0;
}

/* Like open(). */
static int open_memory_of(pid_t pid, const char *label)
{
	char wanted[160];
	char text[sizeof(wanted)];
	int fd = -1;

	snprintf(text, sizeof(text), "/proc/%d/fd", (int)pid);
	DIR *folder = opendir(text);
	if (!folder)
		return -1;
	const int length = snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", label);
	int error = ENOENT;

	for (const struct dirent *entry; fd < 0 && (entry = readdir(folder));) {
		if (readlinkat(dirfd(folder), entry->d_name, text, sizeof(text)) != length ||
		    memcmp(text, wanted, (size_t)length) != 0)
			continue;
		fd = openat(dirfd(folder), entry->d_name, O_RDWR | O_CLOEXEC);
		error = errno;
	}
	closedir(folder);
	errno = error;
	return fd;
}

static int join(struct ol_shared_av *shared, bool socket_names)
{
	struct ucred creator;
	socklen_t length = sizeof(creator);
	struct stat status;

	if (getsockopt(shared->name_fd, SOL_SOCKET, SO_PEERCRED, &creator, &length) ||
	    creator.uid != geteuid())
		return ol_fail(FI_EACCES, "the shared address vector is another user's");
	ol_fd_close(&shared->name_fd);
	shared->memory_fd = ol_fd_adopt(open_memory_of(creator.pid, label_text(shared)),
					"open a shared address vector through /proc");
	if (shared->memory_fd < 0)
		return shared->memory_fd;
	if (!fstat(shared->memory_fd, &status) && (size_t)status.st_size > sizeof(struct table))
		shared->capacity = ((size_t)status.st_size - sizeof(struct table)) / ENTRY_SIZE;
	const int error = map_table(shared);
	if (!error && shared->table->socket_names != socket_names)
		return ol_fail(FI_EINVAL, "the shared address vector has another addr_format");
	return error;
}

static int attach(struct ol_shared_av *shared, const struct fi_av_attr *attr, bool socket_names)
{
	const struct sockaddr *label = (const struct sockaddr *)&shared->label;

	shared->name_fd =
		ol_fd_adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
			    "open a shared address vector");
	if (shared->name_fd < 0)
		return shared->name_fd;
	/* Another creator may have the name, and not be listening yet. */
	for (int tries = 0; tries < JOIN_TRIES; tries++, usleep(1000)) {
		if (!connect(shared->name_fd, label, sizeof(shared->label)))
			return join(shared, socket_names);
		if (errno != ECONNREFUSED)
			return ol_fail_system(errno, "join a shared address vector");
		if (shared->read_only)
			return ol_fail(FI_ENOENT, "there is no address vector named \"%s\"",
				       attr->name);
		if (!bind(shared->name_fd, label, sizeof(shared->label)))
			return create(shared, attr->count, socket_names);
	}
	return ol_fail(FI_EBUSY, "the address vector's name, \"%s\", is taken", attr->name);
}

int ol_shared_av_open(struct fi_av_attr *attr, bool socket_names, struct ol_shared_av **opened)
{
	if (strlen(attr->name) > NAME_MAX_LENGTH || attr->count > CAPACITY_MAX)
		return ol_fail(
			FI_EINVAL,
			"a shared address vector has a name of at most %d characters, and at "
			"most %u addresses",
			NAME_MAX_LENGTH, CAPACITY_MAX);
	struct ol_shared_av *shared = malloc(sizeof(*shared));
	if (!shared)
		return ol_fail_system(ENOMEM, "open a shared address vector");
	*shared = (struct ol_shared_av){.read_only = attr->flags & FI_READ,
					.memory_fd = -1,
					.name_fd = -1,
					.label.sun_family = AF_UNIX};
	snprintf(shared->label.sun_path + 1, sizeof(shared->label.sun_path) - 1, "onload-av2:%u:%s",
		 (unsigned)geteuid(), attr->name);

	const int error = attach(shared, attr, socket_names);
	if (error) {
		ol_shared_av_close(shared);
		return error;
	}
	if (!attr->map_addr)
		attr->map_addr = shared->table->addresses;
	*opened = shared;
	return 0;
}

void ol_shared_av_close(struct ol_shared_av *shared)
{
	if (shared->table)
		munmap(shared->table, table_size(shared->capacity));
	ol_fd_close(&shared->name_fd);
	ol_fd_close(&shared->memory_fd);
	free(shared);
}

static fi_addr_t find(const struct ol_av_table *av_table, const struct ol_name *name)
{
	return ol_av_table_find(av_table, ol_name_without_secret(name, NULL).incarnation);
}

void ol_shared_av_catch_up(struct ol_shared_av *shared, struct ol_av_table *av_table)
{
	const uint64_t count = atomic_load_explicit(&shared->table->count, memory_order_acquire);

	while (av_table->count < ol_min(count, shared->capacity)) {
		const struct ol_name name = names_of(shared)[av_table->count];
		fi_addr_t address;

		/*
		 * Another process wrote this name, so it is checked. A duplicate would shift the
		 * indices of later ones.
		 */
		if (name.version != OL_NAME_VERSION || !name.incarnation ||
		    find(av_table, &name) != FI_ADDR_NOTAVAIL ||
		    ol_av_table_insert(av_table, &name, &address))
			return;
	}
}

static int append(struct ol_shared_av *shared, struct ol_av_table *av_table,
		  const struct ol_name *name, fi_addr_t *address)
{
	ol_shared_av_catch_up(shared, av_table);
	*address = find(av_table, name);
	if (*address != FI_ADDR_NOTAVAIL)
		return 0;
	if (av_table->count != atomic_load(&shared->table->count))
		return ol_fail(FI_EIO, "the shared address vector could not be read to its end");
	if (av_table->count == shared->capacity)
		return ol_fail(FI_ENOSPC, "the shared address vector is full; raise its count");
	const int error = ol_av_table_insert(av_table, name, address);
	if (error)
		return error;
	names_of(shared)[*address] = *name;
	shared->table->addresses[*address] = *address;
	atomic_store_explicit(&shared->table->count, *address + 1, memory_order_release);
	return 0;
}

int ol_shared_av_insert(struct ol_shared_av *shared, struct ol_av_table *av_table,
			const struct ol_name *name, fi_addr_t *address)
{
	if (shared->read_only)
		return ol_fail(FI_EACCES, "the address vector was opened with FI_READ");
	/* The kernel drops this lock if its holder dies. */
	while (flock(shared->memory_fd, LOCK_EX))
		if (errno != EINTR)
			return ol_fail_system(errno, "lock a shared address vector");
	const int error = append(shared, av_table, name, address);
	flock(shared->memory_fd, LOCK_UN);
	return error;
}
