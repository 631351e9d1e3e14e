/* FI_MULTI_RECV: fi_msg(3) and fi_cq(3). */
#include "tests/api/support/support.h"

static void set_minimum(struct peer *peer, size_t minimum)
{
	size_t read_back = 0;
	size_t length = sizeof(read_back);

	OK(fi_setopt(&peer->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, length));
	OK(fi_getopt(&peer->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &read_back, &length));
	assert_int_equal(read_back, minimum);
}

static void *post_buffer(struct peer *peer, size_t size)
{
	void *buffer = blank(size);

	RECEIVE(peer, buffer, size, .tag = UNTAGGED, .flags = FI_MULTI_RECV, .context = buffer);
	return buffer;
}

/* Each message has its seed as CQ data. Returns how many came before the release. */
static size_t drain(struct peer *peer, char *buffer, size_t size)
{
	for (size_t count = 0;;) {
		const struct fi_cq_err_entry entry = DONE(peer, buffer);
		const char *data = entry.buf;

		if (entry.flags & FI_RECV) {
			assert_true(data >= buffer && data + entry.len <= buffer + size);
			assert_pattern(data, entry.len, entry.data);
			count++;
		}
		if (entry.flags & FI_MULTI_RECV) {
			memset(buffer, 0, size);
			return count;
		}
	}
}

static void send_numbered(struct peer *from, struct peer *to, size_t size, uint64_t number)
{
	SEND(from, to, patterned(size, number), size, .tag = UNTAGGED, .cq_data = number,
	     .flags = FI_REMOTE_CQ_DATA);
}

TEST(released_only_below_the_minimum, PLAIN)
{
	PAIR(a, b);

	set_minimum(b, 64);
	for (int unexpected = 0; unexpected < 2; unexpected++) {
		char *buffers[2];

		for (int i = 0; i < 2 && !unexpected; i++)
			buffers[i] = post_buffer(b, 256);
		for (int i = 0; i < 8; i++) {
			send_numbered(a, b, 64, i);
			DONE(a, SENT);
		}
		ARRIVE(a, b);
		for (int i = 0; i < 2 && unexpected; i++)
			buffers[i] = post_buffer(b, 256);
		for (int i = 0; i < 2; i++)
			assert_int_equal(drain(b, buffers[i], 256), 4);
	}
}

TEST(release_follows_slower_messages, PLAIN)
{
	enum {
		SIZE = 2 * LARGE + 2 * MEDIUM + 500
	};
	PAIR(a, b);

	set_minimum(b, MEDIUM);
	for (int round = 0; round < 4; round++) {
		char *buffer = round % 2 ? NULL : post_buffer(b, SIZE);

		for (int i = 0; i < 4; i++)
			send_numbered(a, b, i < 2 ? LARGE : MEDIUM, i);
		if (!buffer) {
			ARRIVE(a, b);
			buffer = post_buffer(b, SIZE);
		}
		assert_int_equal(drain(b, buffer, SIZE), 4);
		for (int i = 0; i < 4; i++)
			DONE(a, SENT);
		assert_blank(buffer, SIZE);
	}
}

TEST(as_a_default_flag, PLAIN)
{
	PAIR(a, b, .rx_flags = FI_MULTI_RECV);
	char *buffer = blank(128);

	set_minimum(b, 64);
	POST(fi_recv(b->ep, buffer, 128, NULL, FI_ADDR_UNSPEC, buffer));
	for (int i = 0; i < 2; i++) {
		send_numbered(a, b, 64, i);
		DONE(a, SENT);
	}
	assert_int_equal(drain(b, buffer, 128), 2);
}

TEST(release_is_reported_when_messages_are_not, PLAIN)
{
	PAIR(a, b, .selective = true);

	set_minimum(b, 64);
	char *buffer = post_buffer(b, 128);
	send_numbered(a, b, 64, 1);
	send_numbered(a, b, 64, 2);
	assert_true(DONE(b, buffer).flags & FI_MULTI_RECV);
	assert_pattern(buffer, 64, 1);
	assert_pattern(buffer + 64, 64, 2);
}

TEST(oversized_message_is_truncated, PLAIN)
{
	PAIR(a, b);

	set_minimum(b, 16);
	char *buffer = post_buffer(b, 128);
	send_numbered(a, b, 200, 1);
	const struct fi_cq_err_entry entry = FAILED(b, buffer, FI_ETRUNC);
	assert_int_equal(entry.len, 128);
	assert_int_equal(entry.olen, 72);
	assert_pattern(buffer, 128, 1);
	if (!(entry.flags & FI_MULTI_RECV))
		assert_int_equal(drain(b, buffer, 128), 0);
	DONE(a, SENT);
}

TEST(cancel_releases_a_used_buffer, PLAIN)
{
	PAIR(a, b);

	set_minimum(b, 64);
	char *buffer = post_buffer(b, 1024);
	send_numbered(a, b, 64, 1);
	assert_false(DONE(b, buffer).flags & FI_MULTI_RECV);
	OK(fi_cancel(&b->ep->fid, buffer));
	assert_true(FAILED(b, buffer, FI_ECANCELED).flags & FI_MULTI_RECV);
	send_numbered(a, b, 64, 2);
	ARRIVE(a, b);
	assert_blank(buffer + 64, 1024 - 64);
	DONE(a, SENT);
	DONE(a, SENT);
}
