/* The clock, the dice and the cables. */
#include "tests/sim/network.h"

#include <stdio.h>

struct network network;
static uint64_t dice;

/* The linker puts these in the place of the real ones. */
int sim_clock(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");
uint64_t sim_random(void) __asm__("__wrap_ol_random");
OL_PRINTF(1, 2) void sim_notice(const char *format, ...) __asm__("__wrap_ol_notice");
OL_PRINTF(1, 2) void sim_alert(const char *format, ...) __asm__("__wrap_ol_alert");

int sim_clock(clockid_t clock, struct timespec *now)
{
	*now = ol_timespec(network.now);
	return 0;
}

/* SplitMix64. */
uint64_t sim_random(void)
{
	uint64_t value = dice += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return (value ^ value >> 31) | !value;
}

static OL_PRINTF(1, 0) void show(const char *format, va_list arguments)
{
	if (!network.verbose)
		return;
	printf("# %.3f ", (double)network.now / OL_SECOND);
	vprintf(format, arguments);
	putchar('\n');
}

void sim_notice(const char *format, ...)
{
	va_list arguments;

	network.notices++;
	va_start(arguments, format);
	show(format, arguments);
	va_end(arguments);
}

void sim_alert(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	show(format, arguments);
	va_end(arguments);
}

uint64_t draw(uint64_t limit)
{
	return sim_random() % limit;
}

void network_open(uint64_t seed, const struct layout *layout)
{
	/* The provider remembers when it last spoke, so time never goes back. */
	network = (struct network){.layout = *layout,
				   .now = (network.now / (1000 * OL_SECOND) + 1) * 1000 * OL_SECOND,
				   .verbose = network.verbose};
	dice = seed;
	adapter_forget_keys();
	for (unsigned i = 0; i < PORTS; i++) {
		struct port *port = port_at(i);

		*port = (struct port){.node = i / RAILS / OL_RAIL_FAMILIES,
				      .family = i / RAILS % OL_RAIL_FAMILIES,
				      .rail = i % RAILS,
				      .number = ++network.last_number};
		ol_list_init(&port->inbox);
		ol_list_init(&port->channels);
	}
}

void network_close(void)
{
	for_each_port(port)
		assert_true(ol_list_empty(&port->channels) && ol_list_empty(&port->inbox));
	assert_int_equal(adapter_key_count(), 0);
}

static bool works(const struct port *port)
{
	return port->host && !port->failed && network.now >= port->down;
}

bool network_carries(const struct port *from, const struct port *to)
{
	return to && works(from) && works(to) && network.now >= from->loses_out &&
	       network.now >= to->loses_in && from->family == to->family &&
	       (from->rail == to->rail ||
		(from->family == OL_RAIL_FABRIC && !network.layout.two_planes));
}

static uint64_t sooner(uint64_t next, uint64_t time)
{
	return time > network.now ? ol_min(next, time) : next;
}

uint64_t network_step(void)
{
	uint64_t next = OL_NEVER;

	for_each_port(port)
	{
		const bool down = network.now < port->down;

		if (port->host && port->family == OL_RAIL_FABRIC && down != port->announced_down)
			port_announce(port, down ? "the port is down" : NULL);
		ol_list_for_each(node, &port->channels)
			next = ol_min(next,
				      adapter_run(ol_container_of(node, struct channel, node)));
		next = sooner(sooner(sooner(next, port->down), port->loses_in), port->loses_out);
	}
	for_each_port(port) if (!ol_list_empty(&port->inbox)) next =
		ol_min(next, ol_list_first(&port->inbox, struct packet, node)->due);
	return next;
}
