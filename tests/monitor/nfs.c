/* Preloaded, this makes every file system lock as NFS does, and say that it is NFS. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>

/* NFS turns this into a record lock on the whole file, owned by the open file. */
int flock(int fd, int operation)
{
	const struct flock whole = {.l_type = operation & LOCK_UN   ? F_UNLCK
					      : operation & LOCK_EX ? F_WRLCK
								    : F_RDLCK};

	return fcntl(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &whole);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int fstatfs(int fd, struct statfs *system)
{
	const int result = ((__typeof__(&fstatfs))dlsym(RTLD_NEXT, "fstatfs"))(fd, system);

	system->f_type = NFS_SUPER_MAGIC;
	return result;
}
