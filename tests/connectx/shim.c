/*
 * Preloaded, this stands where the kernel's uverbs driver would. It turns an opened device node
 * into a socket to the adapter's process, and passes on what libibverbs asks of that descriptor.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/connectx/control.h"

#define HOOK __attribute__((visibility("default")))
/* Linux 5.14 added these. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23

/* Threads share a context's socket, so requests and replies must not interleave. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void reset_lock(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* A process sees the devices of the host whose name it has. */
__attribute__((constructor)) static void choose_host(void)
{
	char host[HOST_NAME_MAX + 1];
	char path[PATH_MAX];

	gethostname(host, sizeof(host));
	snprintf(path, sizeof(path), CX_HOME "/hosts/%s", host);
	setenv("SYSFS_PATH", access(path, F_OK) ? CX_HOME "/hosts/" CX_DEFAULT_HOST : path, 1);
	pthread_atfork(NULL, NULL, reset_lock);
}

static bool is_context(int fd)
{
	struct sockaddr_un peer = {0};
	socklen_t length = sizeof(peer);
	const int saved = errno;
	const bool ours = !getpeername(fd, (struct sockaddr *)&peer, &length) &&
			  peer.sun_family == AF_UNIX && !strcmp(peer.sun_path, CX_SOCKET);

	errno = saved;
	return ours;
}

static int call(int context, struct cx_request *request, struct cx_reply *reply, int *fd)
{
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	request->memlock = geteuid() ? limit.rlim_cur : RLIM_INFINITY;
	pthread_mutex_lock(&lock);
	const int error = cx_call(context, request, reply, fd);
	pthread_mutex_unlock(&lock);
	if (reply->delay_ms)
		usleep(reply->delay_ms * 1000);
	return error;
}

static uint64_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static struct ib_uverbs_attr *find_attribute(struct ib_uverbs_ioctl_hdr *header, unsigned id)
{
	struct ib_uverbs_attr *attribute = header->attrs;

	while (attribute->attr_id != id)
		attribute++;
	return attribute;
}

static void output(struct ib_uverbs_attr *attribute, const void *value)
{
	memcpy((void *)(uintptr_t)attribute->data, value, attribute->len);
	attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

static int open_context(int fd, struct ib_uverbs_ioctl_hdr *header)
{
	const struct ib_uverbs_attr *asked = find_attribute(header, UVERBS_ATTR_UHW_IN);
	struct cx_request request = {.kind = CX_OPEN, .argument = inode_of(fd)};
	struct cx_reply reply;
	const int context = cx_connect();

	if (context < 0)
		return errno;
	memcpy(request.body, (const void *)(uintptr_t)asked->data, asked->len);
	const int error = call(context, &request, &reply, NULL);
	if (!error) {
		dup3(context, fd, O_CLOEXEC);
		output(find_attribute(header, UVERBS_ATTR_UHW_OUT), reply.body);
		output(find_attribute(header, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS),
		       &(uint32_t){4});
		output(find_attribute(header, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT),
		       &(uint64_t){IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS});
	}
	close(context);
	return error;
}

/* Any method but these two makes libibverbs fall back to write() or sysfs. */
static int run_method(int fd, struct ib_uverbs_ioctl_hdr *header)
{
	struct cx_reply reply;
	int events = -1;

	if (header->object_id == UVERBS_OBJECT_DEVICE &&
	    header->method_id == UVERBS_METHOD_GET_CONTEXT)
		return open_context(fd, header);
	if (header->object_id != UVERBS_OBJECT_ASYNC_EVENT)
		return EPROTONOSUPPORT;
	const int error = call(fd, &(struct cx_request){.kind = CX_ASYNC}, &reply, &events);
	header->attrs[0].data = (uint64_t)events;
	return error;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
HOOK int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;

	va_start(arguments, request);
	void *argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request != RDMA_VERBS_IOCTL)
		return (int)syscall(SYS_ioctl, fd, request, argument);
	errno = run_method(fd, argument);
	return errno ? -1 : 0;
}

/* A registration faults its pages in, and fails if it cannot. */
static int populate(const struct ib_uverbs_reg_mr *region)
{
	const uint64_t slack = region->start % (uint64_t)getpagesize();
	const bool writable = region->access_flags & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	return madvise((void *)(uintptr_t)(region->start - slack), region->length + slack,
		       writable ? POPULATE_WRITE : POPULATE_READ)
		       ? EFAULT
		       : 0;
}

/* The adapter's process knows a completion channel by its inode. */
static void name_channel(int32_t *channel)
{
	if (*channel >= 0)
		*channel = (int32_t)inode_of(*channel);
}

static int run_command(int context, const struct ib_uverbs_cmd_hdr *header, size_t length)
{
	const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
	const bool extended = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED;
	const size_t skipped = sizeof(*header) + (extended ? sizeof(*extension) : 0);
	const size_t response_length =
		extended ? 8 * (header->out_words + extension->provider_out_words)
			 : 4 * header->out_words;
	struct cx_request request = {.kind = CX_COMMAND, .argument = header->command};
	void *const body = request.body;
	struct cx_reply reply;
	int fd = -1;

	if (length - skipped > sizeof(request.body) || response_length > sizeof(reply.body))
		return EOPNOTSUPP;
	memcpy(body, (const char *)header + skipped, length - skipped);
	if (header->command == IB_USER_VERBS_CMD_REG_MR && populate(body))
		return EFAULT;
	if (header->command == IB_USER_VERBS_CMD_CREATE_CQ)
		name_channel(&((struct ib_uverbs_create_cq *)body)->comp_channel);
	if (header->command == (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_CQ))
		name_channel(&((struct ib_uverbs_ex_create_cq *)body)->comp_channel);
	const int error = call(context, &request, &reply, &fd);
	if (fd >= 0)
		memcpy(reply.body, &fd, sizeof(fd));
	/* Both kinds of command have the response's address right after the first header. */
	if (!error && response_length)
		memcpy((void *)(uintptr_t)extension->response, reply.body, response_length);
	return error;
}

HOOK ssize_t write(int fd, const void *buffer, size_t length)
{
	if (length < sizeof(struct ib_uverbs_cmd_hdr) || length % 4 || !is_context(fd))
		return syscall(SYS_write, fd, buffer, length);
	errno = run_command(fd, buffer, length);
	return errno ? -1 : (ssize_t)length;
}

/* The event descriptors of a removed device give EIO. */
HOOK ssize_t read(int fd, void *buffer, size_t length)
{
	static ssize_t (*real)(int, void *, size_t);
	const int saved = errno;
	socklen_t size = sizeof(int);
	int mark = 0;

	/* Unlike a raw system call, the C library's read is a cancellation point. */
	if (!real)
		real = (__typeof__(real))dlsym(RTLD_NEXT, "read");
	const ssize_t count = real(fd, buffer, length);
	if (count)
		return count;
	getsockopt(fd, SOL_SOCKET, SO_MARK, &mark, &size);
	errno = mark == CX_EVENT_MARK ? EIO : saved;
	return mark == CX_EVENT_MARK ? -1 : 0;
}

/* A context's mappings are its doorbell pages, which it shares with the adapter's process. */
HOOK void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct cx_reply reply;
	int pages = -1;

	if (fd < 0 || !is_context(fd))
		return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
	errno = call(fd, &(struct cx_request){.kind = CX_MAP, .argument = (uint64_t)offset}, &reply,
		     &pages);
	if (errno)
		return MAP_FAILED;
	void *mapping = (void *)syscall(SYS_mmap, address, length, protection | PROT_READ, flags,
					pages, reply.value);
	close(pages);
	return mapping;
}

HOOK void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));

/* Without netlink, libibverbs lists the devices in SYSFS_PATH and not the host's real ones. */
HOOK int socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
		return (int)syscall(SYS_socket, domain, type, protocol);
	errno = EPROTONOSUPPORT;
	return -1;
}

/*
 * libibverbs would have learnt over netlink that the kernel gives a child copies of pinned pages.
 */
HOOK enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
