#include "link/verbs/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Returns the bytes read, which a zero follows. A missing file is empty. */
static size_t read_file(const struct ibv_device *device, const char *name, char *text, size_t size)
{
	char path[IBV_SYSFS_PATH_MAX + 64];

	snprintf(path, sizeof(path), "%s/%s", device->ibdev_path, name);
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	const ssize_t count = fd < 0 ? 0 : read(fd, text, size - 1);
	const size_t length = count < 0 ? 0 : (size_t)count;

	if (fd >= 0)
		close(fd);
	text[length] = 0;
	return length;
}

int ol_sysfs_numa_node(const struct ibv_device *device)
{
	char text[16];

	return read_file(device, "device/numa_node", text, sizeof(text))
		       ? (int)strtol(text, NULL, 10)
		       : -1;
}

int ol_sysfs_traffic_class(const struct ibv_device *device, unsigned port)
{
	static const char label[] = "Global tclass=";
	char name[32];
	char text[64];

	snprintf(name, sizeof(name), "tc/%u/traffic_class", port);
	read_file(device, name, text, sizeof(text));
	return strncmp(text, label, strlen(label)) ? -1
						   : (int)strtol(text + strlen(label), NULL, 10);
}

/* The mark is in the card's vital product data. */
bool ol_sysfs_is_management_bridge(const struct ibv_device *device)
{
	static const char mark[] = "SMDL=SW_MNG";
	char data[1024];

	return memmem(data, read_file(device, "device/vpd", data, sizeof(data)), mark,
		      strlen(mark));
}
