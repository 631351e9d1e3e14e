/* The udp link on real sockets. It changes interfaces, in a network namespace that it makes. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/udp/internal.h"
#include "tests/stage/station.h"
#include "tests/stage/unit.h"

#define WATCHDOG_MS 20000
#define TOKEN 0x51525354

static struct station a;
static struct station b;
static struct station c;

static void shell(const char *command)
{
	assert_int_equal(system(command), 0);
}

static struct ol_udp *udp_of(const struct station *station)
{
	return ol_container_of(station->link, struct ol_udp, ip.link);
}

/* Does what a task does once the socket is ready. */
static void serve(struct station *station)
{
	struct ol_fd_handler *handler = &udp_of(station)->handler;

	assert_int_equal(poll(&(struct pollfd){handler->fd, POLLIN, 0}, 1, WATCHDOG_MS), 1);
	handler->ready(handler);
}

static void receive_all_sent(void)
{
	while (b.frames < a.sent)
		serve(&b);
	assert_int_equal(b.frames, a.sent);
	assert_int_equal(b.wrong, 0);
}

static void connect_over(const char *ip)
{
	assert_int_equal(station_open(&a, ip), 0);
	assert_int_equal(station_open(&b, ip), 0);
	assert_int_equal(stations_connect(&a, &b, TOKEN), 0);
}

static int set_up(void **state)
{
	a = b = c = (struct station){0};
	return unshare(CLONE_NEWNET) || system("ip link set lo up mtu 1500");
}

static int tear_down(void **state)
{
	station_close(&a);
	station_close(&b);
	station_close(&c);
	return 0;
}

static void contact_needs_no_poller(void **state)
{
	const char message[OL_CM_MSG_MAX - 1] = "hello";

	assert_int_equal(station_open(&a, "::1"), 0);
	assert_int_equal(station_open(&b, "::1"), 0);
	assert_int_equal(station_open(&c, "0.0.0.0"), 0);
	assert_int_equal(
		a.link->ops->send_cm_msg(a.link, &b.host.name, message, sizeof(message), NULL), 0);
	serve(&b);
	assert_int_equal(b.cm_targets, 1);
	assert_int_equal(b.last_length, sizeof(message));
	assert_true(ol_list_empty(&b.progress.pollers));
	assert_false(a.link->ops->reaches(a.link, &c.host.name));
	assert_int_equal(c.host.name.ip[12], 127);
}

/* In two parts where the length allows it, the second moved up a little. */
static void lend(uint8_t *frame, size_t length, unsigned flags)
{
	const size_t head = length % 4 || length < 40 ? length : 40;
	const struct iovec tail = {frame + head + OL_LEND_MARGIN, length - head};

	memmove(tail.iov_base, frame + head, tail.iov_len);
	a.channel->lend(a.channel, frame, head, tail, flags);
}

/* Frames of mixed lengths, copied and lent, in batches of mixed lengths. */
static void send_mixed(size_t longest)
{
	static _Alignas(8) uint8_t kept[100][OL_UDP_SLOT_BYTES];

	for (unsigned round = 0; round < 120; round++) {
		const unsigned count = 1 + round % (longest > 2000 ? 3 : ol_count_of(kept));

		for (unsigned i = 0; i < count; i++) {
			const unsigned flags = i + 1 < count ? OL_FRAME_MORE : 0;
			const size_t mixed =
				(round * 131 + i * i * 37) % (round % 2 ? 90 : longest);
			const size_t length = round % 3 == 0 && i % 17 != 16 ? longest : mixed;

			if ((round + i / 5) % 2) {
				station_send(&a, length, flags);
			} else {
				station_fill(&a, kept[i] + OL_LEND_MARGIN, length);
				lend(kept[i] + OL_LEND_MARGIN, length, flags);
			}
		}
		receive_all_sent();
	}
}

static void frames_arrive_whole(void **state)
{
	const bool ipv6 = strchr(*state, ':');

	connect_over(*state);
	assert_int_equal(a.channel->frame_max, 1500 - (ipv6 ? 40 : 20) - 8 - 8);
	send_mixed(a.channel->frame_max);
}

static void the_longest_frames_arrive_whole(void **state)
{
	shell("ip link set lo mtu 65536");
	connect_over(*state);
	assert_in_range(a.channel->frame_max, OL_FRAME_MIN, OL_IP_RECORD_MAX);
	send_mixed(a.channel->frame_max);
}

static void frames_cut_for_a_wider_path_still_arrive(void **state)
{
	connect_over(*state);
	shell("ip link set lo mtu 1300");
	send_mixed(a.channel->frame_max);
	assert_int_equal(a.channel->frame_best, a.channel->frame_max - 200);
	assert_true(ol_udp_channel_of(a.channel)->offload);
}

static void a_refused_offload_is_given_up(void **state)
{
	const int on = 1;

	connect_over("127.0.0.1");
	/* The kernel will not cut datagrams that have no checksum. */
	assert_int_equal(
		setsockopt(udp_of(&a)->handler.fd, SOL_SOCKET, SO_NO_CHECK, &on, sizeof(on)), 0);
	send_mixed(a.channel->frame_max);
	assert_false(ol_udp_channel_of(a.channel)->offload);
}

static void only_a_burst_waits_and_only_for_a_pass(void **state)
{
	connect_over("127.0.0.1");
	for (unsigned i = 0; i < 10; i++)
		station_send(&a, 8, 0);
	receive_all_sent();

	a.settings.engine = true;
	for (unsigned i = 0; i < 10; i++) {
		ol_progress_pass(&a.progress);
		station_send(&a, 8, 0);
		receive_all_sent();
	}
	for (unsigned i = 0; i < 20; i++)
		station_send(&a, 8, 0);
	assert_int_equal(udp_of(&a)->batch.bytes, 19 * 16);
	ol_progress_pass(&a.progress);
	receive_all_sent();
}

static void equal_tokens_are_told_apart(void **state)
{
	connect_over("127.0.0.1");
	struct ol_channel *first = b.channel;
	assert_int_equal(station_open(&c, "127.0.0.1"), 0);
	assert_int_equal(stations_connect(&c, &b, TOKEN), 0);
	b.channel->owner = &c;
	station_send(&a, 8, 0);
	station_send(&c, 12, 0);
	while (b.frames + c.frames < 2)
		serve(&b);
	assert_int_equal(b.last_length, 8);
	assert_int_equal(c.last_length, 12);
	b.link->ops->stop(first);
	b.link->ops->destroy(first);
}

static void malformed_datagrams_are_dropped(void **state)
{
	static const struct ol_ip_record heads[] = {
		{{TOKEN + 1, 0}, 8},	     {{TOKEN, 1}, 8}, {{TOKEN, 0}, 2001},
		{{TOKEN, 0}, 2000},	     {{0, 1}, 8},     {{0, 0}, 0},
		{{0, 0}, OL_CM_MSG_MAX + 1},
	};
	uint8_t datagram[2008] = {0};

	connect_over("127.0.0.1");
	ol_udp_allow_fragments(udp_of(&a), true);
	for (size_t i = 0; i < ol_count_of(heads); i++) {
		memcpy(datagram, &heads[i], sizeof(heads[i]));
		for (size_t length = 3; length <= sizeof(datagram); length += sizeof(datagram) - 3)
			assert_int_equal(sendto(udp_of(&a)->handler.fd, datagram, length, 0,
						&udp_of(&b)->ip.address.any,
						sizeof(struct sockaddr_in)),
					 length);
	}
	station_send(&a, 20, 0);
	receive_all_sent();
	assert_int_equal(b.last_length, 20);
	assert_int_equal(b.cm_targets, 0);
}

static void a_closed_port_fails_its_channel_after_its_last_frames(void **state)
{
	connect_over(*state);
	for (unsigned i = 0; i < 30; i++)
		station_send(&b, 8, 0);
	station_close(&b);
	station_send(&a, 8, 0);
	while (!a.failure)
		serve(&a);
	assert_int_equal(a.failure, FI_ECONNREFUSED);
	assert_int_equal(a.frames, 30);
}

static void a_closed_port_refuses_a_name_but_not_an_address(void **state)
{
	connect_over("127.0.0.1");
	assert_int_equal(station_open(&c, "127.0.0.1"), 0);
	const struct ol_name address = ol_name_socket_form(&c.host.name);
	station_close(&c);
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(a.link->ops->send_cm_msg(a.link, &address, "x", 1, NULL), 0);
		/* The pending error must not cost another peer its frame. */
		station_send(&a, 8, 0);
		receive_all_sent();
		serve(&a);
	}
	assert_int_equal(a.link->ops->send_cm_msg(a.link, &c.host.name, "x", 1, NULL), 0);
	serve(&a);
	assert_int_equal(a.link->ops->send_cm_msg(a.link, &c.host.name, "x", 1, NULL),
			 -FI_ECONNREFUSED);
	assert_int_equal(a.failure, 0);
}

static void stopping_delivers_what_has_arrived(void **state)
{
	connect_over("127.0.0.1");
	for (unsigned i = 0; i < 30; i++)
		station_send(&a, 8, 0);
	b.link->ops->stop(b.channel);
	assert_int_equal(b.frames, 30);
	assert_true(ol_list_empty(&b.progress.pollers));
}

static void ports_come_from_the_range(void **state)
{
	a.settings.port_low = 7000;
	a.settings.port_high = 7001;
	b.settings = c.settings = a.settings;
	connect_over("127.0.0.1");
	assert_int_equal(a.host.name.port + b.host.name.port, 7000 + 7001);
	assert_int_equal(station_open(&c, "127.0.0.1"), -FI_EADDRINUSE);
}

/* The interface's name, or else the reason. */
static const char *choose(const char *setting, int family, const char *toward)
{
	static struct ol_reason reason;
	static struct ol_iface iface;
	union ol_sockaddr target = {.in = {.sin_family = AF_INET}};
	struct ol_settings settings = {0};

	snprintf(settings.ifaces[0], sizeof(settings.ifaces[0]), "%s", setting);
	settings.iface_count = *setting != 0;
	if (toward)
		inet_pton(AF_INET, toward, &target.in.sin_addr);
	if (ol_iface_choose(&settings, family, toward ? &target : NULL, &iface, &reason))
		return reason.text;
	assert_int_equal(iface.mtu, 1500);
	return iface.name;
}

static void the_interface_is_chosen_or_named(void **state)
{
	assert_string_equal(choose("", AF_UNSPEC, NULL), "lo");
	shell("ip link add docker0 up type veth peer name side && ip link set side up &&"
	      "ip link add unplugged up type veth peer name off &&"
	      "ip link add first up type veth peer name second && ip link set second up &&"
	      "ip address add 172.17.0.1/16 dev docker0 && ip address add 10.1.0.1/16 dev "
	      "unplugged &&"
	      "ip address add 10.2.0.1/16 dev first && ip address add 10.3.0.1/16 dev second &&"
	      "ip address add fd77::1/64 dev side nodad");
	assert_string_equal(choose("", AF_UNSPEC, NULL),
			    if_nametoindex("first") < if_nametoindex("second") ? "first"
									       : "second");
	shell("ip route add default via 10.2.0.9");
	assert_string_equal(choose("", AF_UNSPEC, NULL), "first");
	assert_string_equal(choose("", AF_INET6, NULL), "side");
	assert_string_equal(choose("", AF_UNSPEC, "10.3.7.7"), "second");
	assert_string_equal(choose("", AF_UNSPEC, "127.0.0.1"), "lo");
	assert_string_equal(choose("docker0", AF_UNSPEC, "10.3.7.7"), "docker0");
	assert_string_equal(choose("10.3.0.0/17", AF_UNSPEC, NULL), "second");
	assert_string_equal(choose("10.2.0.1", AF_UNSPEC, NULL), "first");
	assert_string_equal(choose("fd77::/16", AF_UNSPEC, NULL), "side");
	assert_non_null(strstr(choose("eth9", AF_UNSPEC, NULL),
			       "FI_ONLOAD_IFACE=eth9; there are: lo 127.0.0.1"));
	assert_non_null(
		strstr(choose("10.0.0.0/33", AF_UNSPEC, NULL), "neither a name nor a subnet"));
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define TEST_AT(function, ip)                                                                      \
	{                                                                                          \
#function " at " ip, function, set_up, tear_down, ip                               \
	}
#define TEST_FAMILIES(function) TEST_AT(function, "127.0.0.1"), TEST_AT(function, "::1")

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(contact_needs_no_poller),
		TEST_FAMILIES(frames_arrive_whole),
		TEST_FAMILIES(the_longest_frames_arrive_whole),
		TEST_FAMILIES(frames_cut_for_a_wider_path_still_arrive),
		TEST(a_refused_offload_is_given_up),
		TEST(only_a_burst_waits_and_only_for_a_pass),
		TEST(equal_tokens_are_told_apart),
		TEST(malformed_datagrams_are_dropped),
		TEST_FAMILIES(a_closed_port_fails_its_channel_after_its_last_frames),
		TEST(a_closed_port_refuses_a_name_but_not_an_address),
		TEST(stopping_delivers_what_has_arrived),
		TEST(ports_come_from_the_range),
		TEST(the_interface_is_chosen_or_named),
	};

	return cmocka_run_group_tests_name("udp", tests, NULL, NULL);
}
