/*
 * Preloaded in front of libibumad, this gives a simulated subnet what ibsim lacks. Each of these
 * variables turns one on:
 *   AGENTS_M_KEY     subnet management without this key times out
 *   AGENTS_REDIRECT  performance agents redirect to this queue pair; with 1, for ever
 *   AGENTS_SPEED     every link runs at xdr, or at fdr10
 *   AGENTS_SPLIT     the adapter is the devices gsi0 and smi0, each of which refuses the other's
 * class
 */
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/mad.h>
#include <infiniband/umad.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

#define REDIRECTED_QKEY 0x1234
#define IS_SM_DISABLED (1U << 10)
#define CONNECTX_3 0x1003

/* ibsim serves one port at a time, so gsi0 is that same port, under its number plus this. */
#define GSI_OFFSET 1000000

static const char *const halves[] = {"gsi0", "smi0"};
static int shared_port;
static unsigned open_count;

/* What becomes of each query's answer, by the low bits of its transaction. */
static enum {
	ANSWERED,
	DROPPED,
	REDIRECTED
} fates[UINT16_MAX + 1];

static uint64_t number_in(const char *variable)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 0) : 0;
}

static bool has_speed(const char *speed)
{
	const char *text = getenv("AGENTS_SPEED");

	return text && !strcmp(text, speed);
}

static uint16_t transaction_of(void *mad)
{
	return (uint16_t)mad_get_field64(mad, 0, IB_MAD_TRID_F);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's are terse */
int umad_send(int port, int agent, void *packet, int length, int timeout, int retries)
{
	void *mad = umad_get_mad(packet);
	ib_mad_addr_t *address = umad_get_mad_addr(packet);
	const bool performance = mad_get_field(mad, 0, IB_MAD_MGMTCLASS_F) == IB_PERFORMANCE_CLASS;
	const uint64_t target = number_in("AGENTS_REDIRECT");

	fates[transaction_of(mad)] = ANSWERED;
	if (!performance && mad_get_field64(mad, 0, IB_MAD_MKEY_F) != number_in("AGENTS_M_KEY"))
		fates[transaction_of(mad)] = DROPPED;
	if (getenv("AGENTS_SPLIT") && performance != (port >= GSI_OFFSET))
		fates[transaction_of(mad)] = DROPPED;
	if (performance && target) {
		if (target == 1 || be32toh(address->qpn) != target ||
		    be32toh(address->qkey) != REDIRECTED_QKEY)
			fates[transaction_of(mad)] = REDIRECTED;
		address->qpn = htobe32(1);
	}
	return REAL(umad_send)(port % GSI_OFFSET, agent, packet, length, timeout, retries);
}

static void set_bits(void *data, enum MAD_FIELDS field, uint32_t bits)
{
	mad_set_field(data, 0, field, mad_get_field(data, 0, field) | bits);
}

static void change_speed(void *mad, uint8_t *data)
{
	const unsigned attribute = mad_get_field(mad, 0, IB_MAD_ATTRID_F);

	if (has_speed("xdr") && attribute == IB_ATTR_PORT_INFO) {
		set_bits(data, IB_PORT_CAPMASK_F, 1U << 14 | 1U << 15);
		set_bits(data, IB_PORT_CAPMASK2_F, 1U << 11);
		/* LinkSpeedExtActive2, counted from the attribute's first bit. */
		data[450 / 8] |= 0x80 >> 450 % 8;
	} else if (has_speed("fdr10") && attribute == IB_ATTR_PORT_INFO) {
		mad_set_field(data, 0, IB_PORT_LINK_SPEED_ACTIVE_F, 4);
	} else if (has_speed("fdr10") && attribute == IB_ATTR_NODE_INFO) {
		mad_set_field(data, 0, IB_NODE_DEVID_F, CONNECTX_3);
	} else if (has_speed("fdr10") && attribute == IB_ATTR_MLNX_EXT_PORT_INFO) {
		mad_set_field(mad, 0, IB_DRSMP_STATUS_F, 0);
		mad_set_field(data, 0, IB_MLNX_EXT_PORT_LINK_SPEED_ACTIVE_F, 1);
	}
}

int umad_recv(int port, void *packet, int *length, int timeout)
{
	const int result = REAL(umad_recv)(port % GSI_OFFSET, packet, length, timeout);
	uint8_t *mad = umad_get_mad(packet);
	uint8_t *data = mad + IB_SMP_DATA_OFFS;

	if (result < 0)
		return result;
	if (fates[transaction_of(mad)] == DROPPED) {
		((ib_user_mad_t *)packet)->status = ETIMEDOUT;
	} else if (fates[transaction_of(mad)] == REDIRECTED) {
		mad_set_field(mad, 0, IB_MAD_STATUS_F, IB_MAD_STS_REDIRECT);
		memset(data, 0, IB_PC_DATA_SZ);
		mad_set_field(data, 0, IB_CPI_REDIRECT_LID_F,
			      be16toh(umad_get_mad_addr(packet)->lid));
		mad_set_field(data, 0, IB_CPI_REDIRECT_QP_F,
			      (uint32_t)number_in("AGENTS_REDIRECT"));
		mad_set_field(data, 0, IB_CPI_REDIRECT_QKEY_F, REDIRECTED_QKEY);
	} else if (mad_get_field(mad, 0, IB_MAD_MGMTCLASS_F) != IB_PERFORMANCE_CLASS) {
		change_speed(mad, data);
	}
	return result;
}

static bool is_gsi(const char *device)
{
	return getenv("AGENTS_SPLIT") && (!device || !strcmp(device, halves[0]));
}

static const char *real_device(const char *device)
{
	return getenv("AGENTS_SPLIT") ? "ibsim0" : device;
}

static void split_port(umad_port_t *port, const char *device)
{
	if (!port || !getenv("AGENTS_SPLIT"))
		return;
	snprintf(port->ca_name, sizeof(port->ca_name), "%s", halves[!is_gsi(device)]);
	port->capmask |= htobe32(is_gsi(device) ? IS_SM_DISABLED : 0);
}

int umad_get_cas_names(char devices[][UMAD_CA_NAME_LEN], int room)
{
	if (!getenv("AGENTS_SPLIT"))
		return REAL(umad_get_cas_names)(devices, room);
	for (int i = 0; i < 2; i++)
		snprintf(devices[i], UMAD_CA_NAME_LEN, "%s", halves[i]);
	return 2;
}

int umad_get_ca(const char *device, umad_ca_t *adapter)
{
	const int result = REAL(umad_get_ca)(real_device(device), adapter);

	if (result >= 0)
		split_port(adapter->ports[1], device);
	return result;
}

int umad_get_port(const char *device, int number, umad_port_t *port)
{
	const int result = REAL(umad_get_port)(real_device(device), number, port);

	if (result >= 0)
		split_port(port, device);
	return result;
}

/* Newer libraries ask for both halves at once, and older headers lack this function. */
struct pair {
	struct {
		char name[UMAD_CA_NAME_LEN];
		uint32_t port;
	} smi, gsi;
};

#define GET_PAIR "umad_get_smi_gsi_pair_by_ca_name"
int get_pair(const char *device, uint8_t number, struct pair *pair,
	     unsigned needs_smi) __asm__(GET_PAIR);

int get_pair(const char *device, uint8_t number, struct pair *pair, unsigned needs_smi)
{
	if (!getenv("AGENTS_SPLIT"))
		return ((__typeof__(&get_pair))dlsym(RTLD_NEXT, GET_PAIR))(device, number, pair,
									   needs_smi);
	*pair = (struct pair){{"smi0", 1}, {"gsi0", 1}};
	return 0;
}

int umad_open_port(const char *device, int number)
{
	if (!open_count++)
		shared_port = REAL(umad_open_port)(real_device(device), number);
	return shared_port + (is_gsi(device) ? GSI_OFFSET : 0);
}

int umad_close_port(int port)
{
	return --open_count ? 0 : REAL(umad_close_port)(shared_port);
}

int umad_register(int port, int class, int version, uint8_t rmpp, long methods[16 / sizeof(long)])
{
	return REAL(umad_register)(port % GSI_OFFSET, class, version, rmpp, methods);
}

int umad_unregister(int port, int agent)
{
	return REAL(umad_unregister)(port % GSI_OFFSET, agent);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
