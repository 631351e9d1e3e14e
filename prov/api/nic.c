#include "api/nic.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/unsupported.h"

#define TEXT_MAX 64

struct facts {
	char name[TEXT_MAX];
	char device_id[TEXT_MAX];
	char vendor_id[TEXT_MAX];
	char driver[TEXT_MAX];
	char firmware[TEXT_MAX];
	char address[TEXT_MAX];
	char network[TEXT_MAX];
	struct fi_bus_attr bus;
	size_t mtu;
	size_t speed; /* bits a second */
};

struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_link_attr link;
	struct facts facts;
};

static struct fid_nic *make_nic(const struct facts *facts);

static const struct facts *facts_of(const struct fid *fid)
{
	return &ol_container_of(fid, struct nic, fid.fid)->facts;
}

static int close_nic(struct fid *fid)
{
	free(ol_container_of(fid, struct nic, fid.fid));
	return 0;
}

static int control_nic(struct fid *fid, int command, void *argument)
{
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = make_nic(facts_of(fid));
	return *copy ? 0 : -FI_ENOMEM;
}

/* fi_tostr passes the text that it has so far. */
static int describe(const struct fid *fid, char *text, size_t size)
{
	const struct facts *facts = facts_of(fid);
	const struct fi_pci_attr *pci = &facts->bus.attr.pci;
	const size_t used = strnlen(text, size);
	char bus[TEXT_MAX] = "unknown";

	if (facts->bus.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus), "%04x:%02x:%02x.%x", pci->domain_id, pci->bus_id,
			 pci->device_id, pci->function_id);
	snprintf(text + used, size - used,
		 "    fid_nic:\n        name: %s\n        driver: %s\n        pci: %s\n"
		 "        address: %s\n        mtu: %zu\n        speed: %zu\n"
		 "        state: FI_LINK_UP\n        network_type: %s\n",
		 facts->name, facts->driver, bus, facts->address, facts->mtu, facts->speed,
		 facts->network);
	return 0;
}

static char *if_known(char *text)
{
	return *text ? text : NULL;
}

/* Only links that are up are offered. */
static struct fid_nic *make_nic(const struct facts *facts)
{
	static struct fi_ops ops = {.size = sizeof(ops),
				    .close = close_nic,
				    .bind = OL_UNSUPPORTED,
				    .control = control_nic,
				    .ops_open = OL_UNSUPPORTED,
				    .tostr = describe};
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	struct facts *own = &nic->facts;

	*own = *facts;
	nic->device = (struct fi_device_attr){.name = own->name,
					      .device_id = if_known(own->device_id),
					      .vendor_id = if_known(own->vendor_id),
					      .driver = if_known(own->driver),
					      .firmware = if_known(own->firmware)};
	nic->link =
		(struct fi_link_attr){own->address, own->mtu, own->speed, FI_LINK_UP, own->network};
	nic->fid = (struct fid_nic){
		{FI_CLASS_NIC, NULL, &ops}, &nic->device, &own->bus, &nic->link, NULL};
	return &nic->fid;
}

/* The text stays as it is if sysfs has no such file. */
static void read_line(const char *folder, const char *name, char text[TEXT_MAX])
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	FILE *file = fopen(path, "re");

	if (!file)
		return;
	if (fgets(text, TEXT_MAX, file))
		text[strcspn(text, "\n")] = '\0';
	fclose(file);
}

/* Likewise for the last part of a link's target. */
static void read_link(const char *folder, const char *name, char text[TEXT_MAX])
{
	char path[PATH_MAX];
	char target[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	if (realpath(path, target))
		snprintf(text, TEXT_MAX, "%s", basename(target));
}

/* A PCI function's folder is named DOMAIN:BUS:DEVICE.FUNCTION. */
static struct fi_bus_attr bus_named(char *name)
{
	static const char ends[] = "::.";
	unsigned long parts[sizeof(ends)];

	for (size_t i = 0; i < sizeof(ends); i++) {
		parts[i] = strtoul(name, &name, 16);
		if (*name++ != ends[i] || parts[i] > UINT16_MAX)
			return (struct fi_bus_attr){.bus_type = FI_BUS_UNKNOWN};
	}
	return (struct fi_bus_attr){
		FI_BUS_PCI,
		{{(uint16_t)parts[0], (uint8_t)parts[1], (uint8_t)parts[2], (uint8_t)parts[3]}}};
}

static void read_hardware(const char *folder, struct facts *facts)
{
	char slot[TEXT_MAX] = "";

	read_link(folder, "device", slot);
	if (!*slot)
		return;
	facts->bus = bus_named(slot);
	read_line(folder, "device/device", facts->device_id);
	read_line(folder, "device/vendor", facts->vendor_id);
	read_link(folder, "device/driver", facts->driver);
}

struct fid_nic *ol_nic_of_adapter(const struct ol_hca_port_report *port)
{
	struct facts facts = {.mtu = port->mtu, .speed = port->gigabits * (size_t)1000000000};

	snprintf(facts.name, TEXT_MAX, "%s", port->device);
	snprintf(facts.address, TEXT_MAX, "%s", port->gid);
	snprintf(facts.network, TEXT_MAX, "%s", port->lid ? "InfiniBand" : "Ethernet");
	read_hardware(port->folder, &facts);
	read_line(port->folder, "fw_ver", facts.firmware);
	return make_nic(&facts);
}

struct fid_nic *ol_nic_of_iface(const struct ol_iface *iface)
{
	struct facts facts = {.mtu = iface->mtu, .network = "Ethernet"};
	char megabits[TEXT_MAX] = "";
	char folder[TEXT_MAX];

	snprintf(folder, sizeof(folder), "/sys/class/net/%s", iface->name);
	snprintf(facts.name, TEXT_MAX, "%s", iface->name);
	read_hardware(folder, &facts);
	read_line(folder, "address", facts.address);
	read_line(folder, "speed", megabits);
	facts.speed = (size_t)ol_max(strtol(megabits, NULL, 10), 0) * 1000000;
	return make_nic(&facts);
}
