#include "tests/api/support/listener.h"

struct listener open_listener(struct peer *peer)
{
	struct listener listener = {peer};

	assert_code(fi_passive_ep(peer->fabric, peer->info, &listener.pep, NULL), 0);
	own(peer, &listener.pep->fid);
	assert_code(fi_pep_bind(listener.pep, &peer->eq->fid, 0), 0);
	assert_code(fi_listen(listener.pep), 0);
	assert_code(fi_getname(&listener.pep->fid, &listener.address,
			       &(size_t){sizeof(listener.address)}),
		    0);
	return listener;
}

bool read_cm_event(struct fid_eq *eq, struct cm_event *event)
{
	struct fi_eq_cm_entry entry;
	char bytes[sizeof(entry) + CM_DATA_MAX];

	*event = (struct cm_event){0};
	const ssize_t length = fi_eq_read(eq, &event->type, bytes, sizeof(bytes), 0);

	if (length == -FI_EAGAIN)
		return false;
	if (length == -FI_EAVAIL) {
		struct fi_eq_err_entry failure = {.err_data = event->data,
						  .err_data_size = CM_DATA_MAX};

		assert_code(fi_eq_readerr(eq, &failure, 0), sizeof(failure));
		event->error = failure.err;
		event->fid = failure.fid;
		event->length = failure.err_data_size;
		return true;
	}
	assert_true(length >= (ssize_t)sizeof(entry));
	memcpy(&entry, bytes, sizeof(entry));
	event->fid = entry.fid;
	event->info = entry.info;
	event->length = (size_t)length - sizeof(entry);
	memcpy(event->data, bytes + sizeof(entry), event->length);
	return true;
}

struct cm_event next_cm_event(struct peer *peer)
{
	struct cm_event event;

	while (!read_cm_event(peer->eq, &event)) {
		progress();
		pause_us(50);
	}
	return event;
}

struct cm_event expect_cm_event(struct peer *peer, uint32_t type, int error, const struct fid *fid)
{
	const struct cm_event event = next_cm_event(peer);

	assert_code(-event.error, -error);
	assert_int_equal(event.type, type);
	assert_ptr_equal(event.fid, fid);
	return event;
}

struct fid_ep *take_request(const struct listener *listener)
{
	struct peer *peer = listener->peer;
	struct fi_info *info = expect_cm_event(peer, FI_CONNREQ, 0, &listener->pep->fid).info;

	peer->ep = open_endpoint(peer, info, peer->cq);
	fi_freeinfo(info);
	return peer->ep;
}

struct fid_ep *accept_next(const struct listener *listener)
{
	struct fid_ep *ep = take_request(listener);

	assert_code(fi_accept(ep, NULL, 0), 0);
	expect_cm_event(listener->peer, FI_CONNECTED, 0, &ep->fid);
	return ep;
}

struct fid_ep *connect_client(const struct listener *listener, struct peer *client)
{
	assert_code(fi_connect(client->ep, &listener->address, NULL, 0), 0);
	struct fid_ep *ep = accept_next(listener);

	expect_cm_event(client, FI_CONNECTED, 0, &client->ep->fid);
	return ep;
}
