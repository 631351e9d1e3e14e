/* The files by which libibverbs finds a device: a sysfs tree for each host, and a device node. */
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tests/connectx/adapter.h"

#define PATH_SIZE 512

struct places {
	char card[PATH_SIZE];
	char device[PATH_SIZE]; /* below the card */
	char link[PATH_SIZE];	/* to the device, by its class */
	char uverbs[PATH_SIZE];
	char node[PATH_SIZE];
};

static struct places places_of(const struct device *device)
{
	struct places places;

	snprintf(places.card, PATH_SIZE, CX_HOME "/devices/0000:%02x:00.0", device->number + 1);
	snprintf(places.device, PATH_SIZE, "%.256s/infiniband/%s", places.card, device->name);
	snprintf(places.link, PATH_SIZE, CX_HOME "/hosts/%s/class/infiniband/%s", device->host,
		 device->name);
	snprintf(places.uverbs, PATH_SIZE, CX_HOME "/hosts/%s/class/infiniband_verbs/uverbs%u",
		 device->host, device->number);
	snprintf(places.node, PATH_SIZE, "/dev/infiniband/uverbs%u", device->number);
	return places;
}

static void make_folders(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		mkdir(path, 0755);
	}
}

static void put_link(const char *folder, const char *name, const char *target)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s", folder, name);
	make_folders(path);
	if (symlink(target, path))
		abort();
}

/* A file is replaced in one step, since a client may be reading it. */
static void put_bytes(const char *folder, const char *name, const void *bytes, size_t length)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	make_folders(path);
	const int fd = open(CX_HOME "/new", O_WRONLY | O_CREAT | O_TRUNC, 0644);
	if (write(fd, bytes, length) < 0 || close(fd) || rename(CX_HOME "/new", path))
		abort();
}

static OL_PRINTF(3, 4) void put(const char *folder, const char *name, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	const int length = vsnprintf(text, sizeof(text) - 1, format, arguments);
	va_end(arguments);
	text[length] = '\n';
	put_bytes(folder, name, text, (size_t)length + 1);
}

static void publish_port(const struct device *device, const char *folder)
{
	char name[64];

	for (unsigned i = 0; i < GIDS_MAX; i++) {
		char text[48];

		for (size_t group = 0; group < 8; group++)
			sprintf(text + 5 * group, "%02x%02x:", device->gids[i].raw[2 * group],
				device->gids[i].raw[2 * group + 1]);
		snprintf(name, sizeof(name), "ports/1/gids/%u", i);
		put(folder, name, "%.39s", text);
		snprintf(name, sizeof(name), "ports/1/gid_attrs/types/%u", i);
		put(folder, name,
		    device->set.roce && !device->roce_v1[i] ? "RoCE v2" : "IB/RoCE v1");
	}
	for (unsigned i = 0; i < PKEYS_MAX; i++) {
		snprintf(name, sizeof(name), "ports/1/pkeys/%u", i);
		put(folder, name, "0x%04x", device->pkeys[i]);
	}
	if (device->set.tclass)
		put(folder, "tc/1/traffic_class", "Global tclass=%" PRIu64, device->set.tclass);
}

/* Vital product data: a name, and a read-only section with one vendor's field. */
static const char management_data[] = "\x82\x02\x00"
				      "CX"
				      "\x90\x0e\x00"
				      "VA\x0bSMDL=SW_MNG"
				      "\x78";

void sysfs_publish(struct device *device)
{
	const struct places places = places_of(device);
	struct stat status;

	/* Any character device will do, since the shim takes over at the first command. */
	mknod(places.node, S_IFCHR, makedev(1, 7));
	chmod(places.node, device->set.denied ? 0600 : 0666);
	stat(places.node, &status);
	device->inode = status.st_ino;
	publish_port(device, places.device);
	put(places.card, "modalias", "pci:v000015B3d0000101Bsv000015B3sd00000001bc02sc07i00");
	put(places.card, "vendor", "0x15b3");
	put(places.card, "device", "0x101b");
	put(places.card, "numa_node", "%" PRIu64, device->set.numa);
	if (device->set.management)
		put_bytes(places.card, "vpd", management_data, sizeof(management_data) - 1);
	/* libibverbs takes a device whose folder has changed for a new one. */
	if (!access(places.uverbs, F_OK))
		return;
	put_link(places.device, "/device", places.card);
	put_link(places.link, "", places.device);
	put(places.device, "node_type", device->set.iwarp ? "4: RNIC" : "1: CA");
	put(places.device, "node_guid", "0000:0000:0000:%04x", device->number + 1);
	put(places.uverbs, "../abi_version", "6");
	put(places.uverbs, "abi_version", "1");
	put(places.uverbs, "dev", "1:7");
	put(places.uverbs, "ibdev", "%s", device->name);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

void sysfs_withdraw(const struct device *device)
{
	const struct places places = places_of(device);

	unlink(places.node);
	nftw(places.uverbs, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	unlink(places.link);
	nftw(places.card, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
