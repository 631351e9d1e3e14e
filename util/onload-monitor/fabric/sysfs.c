#include "util/onload-monitor/fabric/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/parse.h"

#define DEVICES_MAX 256
#define PORTS_PER_DEVICE 4
#define TEXT_MAX 64

/* The numbers that begin the file `state`. */
enum {
	STATE_DOWN = 1,
	STATE_ACTIVE = 4
};

/* Empty if the file cannot be read. */
static const char *read_text(int folder, const char *file, char text[TEXT_MAX])
{
	const int fd = file ? openat(folder, file, O_RDONLY | O_CLOEXEC) : -1;
	const ssize_t length = fd < 0 ? -1 : read(fd, text, TEXT_MAX - 1);

	text[length < 0 ? 0 : length] = '\0';
	if (fd >= 0)
		close(fd);
	return text;
}

/* A driver may answer "N/A (no PMA)". */
static bool read_number(int folder, const char *file, uint64_t *number)
{
	char text[TEXT_MAX];

	return ol_parse_number(read_text(folder, file, text), UINT64_MAX, number);
}

/* The file `rate` reads like "100 Gb/sec (4X EDR)". */
static void read_rate(int folder, struct port *port)
{
	char text[TEXT_MAX];
	const bool infiniband = !strncmp(read_text(folder, "link_layer", text), "InfiniBand", 10);
	const double gigabits = strtod(read_text(folder, "rate", text), NULL);
	const char *width = strchr(text, '(');
	/* Up to QDR this is the signalling rate, of which 8 bits in 10 are data. */
	const bool coded =
		infiniband && (strstr(text, "SDR") || strstr(text, "DDR") || strstr(text, "QDR"));

	port->capacity = gigabits > 0 ? gigabits * (coded ? 0.8 : 1) * 1e9 / 8 : UNKNOWN;
	port->lanes = width ? (uint8_t)strtoul(width + 1, NULL, 10) : 0;
	/* One lane is usual on Ethernet, and two are on a split InfiniBand cable. */
	port->expected_lanes =
		ol_max(port->expected_lanes, infiniband && port->lanes == 1 ? 4 : port->lanes);
}

static void read_port(int folder, struct port *port, double now)
{
	char text[TEXT_MAX];
	const long state = strtol(read_text(folder, "state", text), NULL, 10);
	uint64_t number;

	if (state >= STATE_DOWN)
		port->state = state == STATE_DOWN    ? PORT_DOWN
			      : state < STATE_ACTIVE ? PORT_TRAINED
						     : PORT_ACTIVE;
	if (port->state == PORT_ACTIVE) {
		port->cabled_at = now;
		read_rate(folder, port);
	}
	port->lid = read_number(folder, "lid", &number) ? (uint16_t)number : 0;
	for (enum counter_name name = 0; name < COUNTERS; name++) {
		const struct counter_type *type = &counter_types[name];

		if (read_number(folder, type->files[0], &number) ||
		    read_number(folder, type->files[1], &number))
			counters_enter(&port->counters, name, number,
				       is_maximum(number, type->bits) || is_maximum(number, 64),
				       now);
	}
}

static void add_device(struct fabric *fabric, const char *host, const char *name)
{
	char clean[sizeof(fabric->nodes->name)];

	clean_text(clean, sizeof(clean), name, NAME_MAX);
	for (int i = 0; i < fabric->node_count; i++)
		if (!strcmp(fabric->nodes[i].name, clean))
			return;
	if (fabric->node_count == DEVICES_MAX)
		return;
	struct node *node = fabric_add_node(fabric, PORTS_PER_DEVICE);
	memcpy(node->name, clean, sizeof(clean));
	clean_text(node->host, sizeof(node->host), host, sizeof(node->host));
}

struct fabric *sysfs_read(const char *sysfs, const char *host, const struct fabric *before)
{
	struct fabric *fabric = allocate(1, sizeof(*fabric));
	const double now = steady_seconds();
	char path[PATH_MAX];

	fabric->is_local = true;
	fabric->nodes = allocate(DEVICES_MAX, sizeof(struct node));
	fabric->ports = allocate(DEVICES_MAX * PORTS_PER_DEVICE, sizeof(struct port));
	for (int i = 0; before && i < before->node_count; i++) {
		const struct node *node = &before->nodes[i];

		add_device(fabric, host, node->name);
		/* A fabric that was read from a damaged history may have another shape. */
		if (fabric->node_count == i + 1 && node->first_port == i * PORTS_PER_DEVICE &&
		    node->port_count == PORTS_PER_DEVICE)
			memcpy(&fabric->ports[node->first_port], &before->ports[node->first_port],
			       PORTS_PER_DEVICE * sizeof(struct port));
	}
	snprintf(path, sizeof(path), "%s/class/infiniband", sysfs);
	DIR *devices = opendir(path);
	for (const struct dirent *entry; devices && (entry = readdir(devices));)
		if (entry->d_name[0] != '.')
			add_device(fabric, host, entry->d_name);

	for (int i = 0; i < fabric->port_count; i++) {
		struct port *port = &fabric->ports[i];

		snprintf(path, sizeof(path), "%s/ports/%u", fabric->nodes[port->node].name,
			 port->number);
		const int folder =
			devices ? openat(dirfd(devices), path, O_DIRECTORY | O_CLOEXEC) : -1;
		port->state = PORT_UNKNOWN;
		port->peer = NONE;
		counters_begin(&port->counters, now);
		if (folder >= 0) {
			read_port(folder, port, now);
			close(folder);
		}
	}
	if (devices)
		closedir(devices);
	fabric->swept_at = wall_seconds();
	fabric_index(fabric);
	return fabric;
}
