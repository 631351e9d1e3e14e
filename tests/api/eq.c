/* fi_eq(3). */
#include <poll.h>
#include <pthread.h>

#include "tests/api/support/support.h"

static void write_event(struct fid_eq *eq, uint64_t data)
{
	const struct fi_eq_entry entry = {&eq->fid, NULL, data};

	assert_code(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
}

TEST(events_come_back_in_order, SILENT)
{
	struct fid_eq *eq = open_eq(PEER(.state = NO_ENDPOINT), FI_WAIT_NONE);
	struct fi_eq_entry entry;
	uint32_t event;

	for (uint64_t i = 0; i < 5; i++)
		write_event(eq, i);
	GIVES(fi_eq_read(eq, &event, &entry, 1, 0), -FI_ETOOSMALL);
	GIVES(fi_eq_readerr(eq, &(struct fi_eq_err_entry){0}, 0), -FI_EAGAIN);
	for (uint64_t i = 0; i < 10; i++) {
		GIVES(fi_eq_read(eq, &event, &entry, sizeof(entry), i % 2 ? 0 : FI_PEEK),
		      sizeof(entry));
		assert_int_equal(event, FI_NOTIFY);
		assert_int_equal(entry.data, i / 2);
	}
	GIVES(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	assert_true(*fi_eq_strerror(eq, 0, NULL, NULL, 0));
	write_event(eq, 0);
}

static void *write_later(void *eq)
{
	pause_us(2000);
	write_event(eq, 7);
	return NULL;
}

TEST(blocking_read, SILENT)
{
	struct fid_eq *eq = open_eq(PEER(.state = NO_ENDPOINT), FI_WAIT_UNSPEC);
	struct fi_eq_entry entry;
	pthread_t writer;
	uint32_t event;

	GIVES(fi_eq_sread(eq, &event, &entry, sizeof(entry), 2, 0), -FI_EAGAIN);
	OK(pthread_create(&writer, NULL, write_later, eq));
	GIVES(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0), sizeof(entry));
	assert_int_equal(entry.data, 7);
	pthread_join(writer, NULL);
}

TEST(descriptor, SILENT)
{
	struct peer *a = PEER(.state = NO_ENDPOINT);
	struct fid_eq *eq = open_eq(a, FI_WAIT_FD);
	struct pollfd wait = {.events = POLLIN};
	struct fi_eq_entry entry;
	uint32_t event;

	OK(fi_control(&eq->fid, FI_GETWAIT, &wait.fd));
	for (int round = 0; round < 2; round++) {
		OK(fi_trywait(a->fabric, &(struct fid *){&eq->fid}, 1));
		GIVES(poll(&wait, 1, 0), 0);
		write_event(eq, 1);
		GIVES(poll(&wait, 1, -1), 1);
		GIVES(fi_trywait(a->fabric, &(struct fid *){&eq->fid}, 1), -FI_EAGAIN);
		GIVES(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), sizeof(entry));
	}
}

TEST(bound_queue_stays_open, SILENT)
{
	struct peer *a = PEER(.state = BOUND);
	struct fid_eq *for_domain = open_eq(a, FI_WAIT_UNSPEC),
		      *for_ep = open_eq(a, FI_WAIT_UNSPEC);

	OK(fi_domain_bind(a->domain, &for_domain->fid, 0));
	OK(fi_ep_bind(a->ep, &for_ep->fid, 0));
	OK(fi_enable(a->ep));
	GIVES(fi_close(&for_domain->fid), -FI_EBUSY);
	GIVES(fi_close(&for_ep->fid), -FI_EBUSY);
}
