/* FI_EP_MSG: fi_cm(3), and transfers between connected endpoints. */
#include "tests/api/support/listener.h"

static void assert_address(struct sockaddr_in found, struct sockaddr_in wanted)
{
	assert_memory_equal(&found, &wanted, sizeof(found));
}

static struct sockaddr_in name_of(struct fid *fid)
{
	struct sockaddr_in address;

	assert_code(fi_getname(fid, &address, &(size_t){sizeof(address)}), 0);
	return address;
}

static struct sockaddr_in peer_of(struct fid_ep *ep)
{
	struct sockaddr_in address;

	assert_code(fi_getpeer(ep, &address, &(size_t){sizeof(address)}), 0);
	return address;
}

static void assert_data(struct cm_event event, size_t length, uint64_t seed)
{
	assert_int_equal(event.length, length);
	assert_pattern(event.data, length, seed);
}

TEST(data_and_addresses_go_both_ways, PLAIN)
{
	const struct listener listener = LISTENER();
	struct peer *server = listener.peer, *client = MSG_PEER(.state = BOUND);
	size_t most;

	OK(fi_getopt(&listener.pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &most,
		     &(size_t){sizeof(most)}));
	assert_int_equal(most, CM_DATA_MAX);
	REFUSED(fi_connect(client->ep, &listener.address, blank(most + 1), most + 1), -FI_EINVAL,
		"FI_OPT_CM_DATA_SIZE");
	OK(fi_connect(client->ep, &listener.address, patterned(most, 1), most));
	GIVES(fi_connect(client->ep, &listener.address, NULL, 0), -FI_EOPBADSTATE);
	GIVES(try_send(client->ep, 0, MESSAGE(0)), -FI_ENOTCONN);

	const struct cm_event request = EVENT(server, FI_CONNREQ, listener.pep);
	struct fid_ep *twin;

	assert_data(request, most, 1);
	assert_address(*(struct sockaddr_in *)request.info->dest_addr, name_of(&client->ep->fid));
	server->ep = open_endpoint(server, request.info, server->cq);
	REFUSED(fi_endpoint(server->domain, request.info, &twin, NULL), -FI_EINVAL, "handle");
	OK(fi_accept(server->ep, patterned(7, 2), 7));
	GIVES(fi_accept(server->ep, NULL, 0), -FI_EOPBADSTATE);
	GIVES(fi_reject(listener.pep, request.info->handle, NULL, 0), -FI_EINVAL);
	fi_freeinfo(request.info);
	assert_data(EVENT(client, FI_CONNECTED, client->ep), 7, 2);
	assert_data(EVENT(server, FI_CONNECTED, server->ep), 0, 0);
	assert_address(name_of(&server->ep->fid), listener.address);
	assert_address(peer_of(client->ep), listener.address);
	assert_address(peer_of(server->ep), name_of(&client->ep->fid));
	ARRIVE(client, server);
}

static void use_all_transfers(struct peer *a, struct peer *b)
{
	FOR_EACH(size, path_sizes)
	{
		const struct region region = expose(b, *size);
		void *into = blank(*size);
		uint64_t old, one = 1;

		exchange(a, b, *size);
		WRITE(a, b, &region, 0, patterned(*size, 3), *size);
		DONE(a, SENT);
		READ(a, b, &region, 0, into, *size);
		DONE(a, SENT);
		assert_pattern(into, *size, 3);
		ADD(a, b, &old, &region, 0, &one, sizeof(one));
		DONE(a, SENT);
		assert_memory_equal(&old, into, sizeof(old));
	}
}

TEST(every_transfer_works_from_both_ends_and_outlives_the_listener, KEYS)
{
	CONNECTED(client, server);

	release(server, &listener.pep->fid);
	HERE(use_all_transfers(client, server));
	HERE(use_all_transfers(server, client));
}

TEST(a_receive_with_no_buffer_holds_no_bytes, PLAIN)
{
	CONNECTED(client, server);

	for (size_t size = 0; size < 2; size++) {
		OK(fi_recv(server->ep, NULL, 1024, NULL, 0, RECEIVED));
		POST(fi_inject(client->ep, "x", size, 0));
		FAILED(server, RECEIVED, size ? FI_ETRUNC : 0);
	}
}

TEST(long_transfers_move_while_both_ends_are_away, ENGINE)
{
	CONNECTED(client, server);
	void *out = patterned(LARGE, 1), *into = blank(LARGE);

	RECEIVE(server, into, LARGE);
	SEND(client, server, out, LARGE);
	HERE(watch(into, out, LARGE));
	DONE(server, RECEIVED);
	DONE(client, SENT);
}

TEST(each_way_of_refusing_reaches_the_client, NO_LINK)
{
	const struct listener listener = LISTENER();
	struct peer *server = listener.peer;
	struct peer *clients[] = {MSG_PEER(), MSG_PEER(), MSG_PEER(), MSG_PEER(), MSG_PEER()};

	OK(fi_connect(clients[0]->ep, &listener.address, NULL, 0));
	struct fi_info *info = EVENT(server, FI_CONNREQ, listener.pep).info;

	OK(fi_reject(listener.pep, info->handle, patterned(9, 4), 9));
	fi_freeinfo(info);
	assert_data(CM_ERROR(clients[0], FI_ECONNREFUSED, clients[0]->ep), 9, 4);

	/* An endpoint that closes without accepting. */
	OK(fi_connect(clients[1]->ep, &listener.address, NULL, 0));
	release(server, &HERE(take_request(&listener))->fid);
	CM_ERROR(clients[1], FI_ECONNREFUSED, clients[1]->ep);

	/* A listener that closes with its event unread, and then its port. */
	OK(fi_connect(clients[2]->ep, &listener.address, NULL, 0));
	UNTIL(fi_eq_read(server->eq, &(uint32_t){0}, blank(64), 64, FI_PEEK) > 0);
	release(server, &listener.pep->fid);
	CM_ERROR(clients[2], FI_ECONNREFUSED, clients[2]->ep);
	assert_false(read_cm_event(server->eq, &(struct cm_event){0}));
	OK(fi_connect(clients[3]->ep, &listener.address, NULL, 0));
	CM_ERROR(clients[3], FI_ECONNREFUSED, clients[3]->ep);

	/* An endpoint of another type. */
	const struct sockaddr_in other = name_of(&PEER(.node = "127.0.0.1")->ep->fid);

	OK(fi_connect(clients[4]->ep, &other, NULL, 0));
	CM_ERROR(clients[4], FI_ECONNREFUSED, clients[4]->ep);
}

TEST(a_request_that_has_its_endpoint_is_accepted_after_the_listener_has_closed, PLAIN)
{
	const struct listener listener = LISTENER();
	struct peer *server = listener.peer, *client = MSG_PEER();

	OK(fi_connect(client->ep, &listener.address, NULL, 0));
	HERE(take_request(&listener));
	release(server, &listener.pep->fid);
	settle();
	OK(fi_accept(server->ep, NULL, 0));
	EVENT(client, FI_CONNECTED, client->ep);
	EVENT(server, FI_CONNECTED, server->ep);
	ARRIVE(server, client);
}

TEST(accepting_a_client_that_has_given_up_fails, NO_LINK)
{
	for (int closes = 0; closes < 2; closes++) {
		const struct listener listener = LISTENER();
		struct peer *server = listener.peer, *client = MSG_PEER();

		OK(fi_connect(client->ep, &listener.address, NULL, 0));
		HERE(take_request(&listener));
		OK(shut_down(client, client->ep));
		CM_ERROR(client, FI_ECANCELED, client->ep);
		if (closes)
			release(client, &client->ep->fid);
		OK(fi_accept(server->ep, NULL, 0));
		CM_ERROR(server, FI_ECONNABORTED, server->ep);
	}
}

TEST(a_full_backlog_makes_clients_wait_their_turn, PLAIN)
{
	const struct listener listener = LISTENER();
	struct peer *server = listener.peer, *first = MSG_PEER(), *second = MSG_PEER();

	REFUSED(fi_control(&listener.pep->fid, FI_BACKLOG, &(int){0}), -FI_EINVAL, "FI_BACKLOG");
	OK(fi_control(&listener.pep->fid, FI_BACKLOG, &(int){1}));
	OK(fi_connect(first->ep, &listener.address, NULL, 0));
	HERE(take_request(&listener));
	OK(fi_connect(second->ep, &listener.address, NULL, 0));
	for (const uint64_t end = now_ms() + 200; now_ms() < end; pause_us(200))
		progress();
	assert_false(read_cm_event(server->eq, &(struct cm_event){0}));
	OK(fi_accept(server->ep, NULL, 0));

	struct fi_info *info = NULL;

	for (int i = 0; i < 2; i++) {
		const struct cm_event event = HERE(next_cm_event(server));

		assert_int_equal(event.error, 0);
		info = event.type == FI_CONNREQ ? event.info : info;
	}
	server->ep = open_endpoint(server, info, server->cq);
	fi_freeinfo(info);
	OK(fi_accept(server->ep, NULL, 0));
	EVENT(second, FI_CONNECTED, second->ep);
	ARRIVE(second, server);
}

static void shut_down_with_work_pending(struct peer *leaver, struct peer *stayer)
{
	void *into = blank(MEDIUM);

	RECEIVE(leaver, blank(8), 8, .tag = 9);
	SEND(leaver, stayer, patterned(LARGE, 1), LARGE, .tag = 1);
	for (uint64_t i = 0; i < 20; i++)
		POST(fi_tinject(leaver->ep, patterned(MEDIUM, i), MEDIUM, 0, 2));
	OK(shut_down(leaver, leaver->ep));
	leaver->away = true;
	for (int i = 0; i < 2; i++) {
		struct completion cancelled;

		assert_true(read_completion(leaver->cq, &cancelled));
		assert_int_equal(cancelled.entry.err, FI_ECANCELED);
	}
	EVENT(stayer, FI_SHUTDOWN, stayer->ep);
	EVENT(leaver, FI_SHUTDOWN, leaver->ep);
	for (uint64_t i = 0; i < 20; i++) {
		RECEIVE(stayer, into, MEDIUM, .tag = 2);
		DONE(stayer, RECEIVED);
		assert_pattern(into, MEDIUM, i);
	}
	GIVES(fi_tinject(stayer->ep, into, 8, 0, 0), -FI_ENOTCONN);
	GIVES(fi_tinject(leaver->ep, into, 8, 0, 0), -FI_ENOTCONN);
	OK(shut_down(stayer, stayer->ep));
}

TEST(a_clients_shutdown_delivers_what_has_completed_and_cancels_the_rest, PLAIN)
{
	CONNECTED(client, server);

	HERE(shut_down_with_work_pending(client, server));
}

TEST(so_does_a_servers, PLAIN)
{
	CONNECTED(client, server);

	HERE(shut_down_with_work_pending(server, client));
}

TEST(closing_one_accepted_endpoint_leaves_the_others_alone, PLAIN)
{
	CONNECTED(first, server);
	struct fid_ep *closed = server->ep;
	struct peer *second = MSG_PEER();
	void *into = blank(LARGE);

	RECEIVE(server, blank(8), 8, .context = context(1));
	SEND(server, first, patterned(LARGE, 1), LARGE);
	HERE(connect_client(&listener, second));
	/* This must not match the other endpoint's receive. */
	SEND(second, server, patterned(LARGE, 2), LARGE);
	settle();
	release(server, &closed->fid);
	EVENT(first, FI_SHUTDOWN, first->ep);
	RECEIVE(server, into, LARGE);
	DONE(server, RECEIVED);
	DONE(second, SENT);
	assert_pattern(into, LARGE, 2);
	assert_false(read_cm_event(server->eq, &(struct cm_event){0}));
}

TEST(a_shared_receive_context_serves_all_and_keeps_its_receives, PLAIN)
{
	const struct listener listener = LISTENER();
	struct peer *server = listener.peer, *clients[] = {MSG_PEER(), MSG_PEER()};
	struct fid_ep *shared, *accepted[COUNT(clients)];
	uint64_t *got = blank(3 * sizeof(*got));

	OK(fi_srx_context(server->domain, NULL, &shared, NULL));
	own(server, &shared->fid);
	for (size_t i = 0; i < 3; i++)
		OK(fi_recv(shared, &got[i], sizeof(*got), NULL, FI_ADDR_UNSPEC, context(i)));
	for (size_t i = 0; i < COUNT(clients); i++) {
		OK(fi_connect(clients[i]->ep, &listener.address, NULL, 0));
		accepted[i] = HERE(take_request(&listener));
		OK(fi_ep_bind(accepted[i], &shared->fid, 0));
		OK(fi_accept(accepted[i], NULL, 0));
		EVENT(server, FI_CONNECTED, accepted[i]);
		EVENT(clients[i], FI_CONNECTED, clients[i]->ep);
	}
	for (size_t i = 0; i < 3; i++) {
		POST(fi_inject(clients[i > 0]->ep, &(uint64_t){7 + i}, 8, 0));
		DONE(server, context(i));
		assert_int_equal(got[i], 7 + i);
		if (!i)
			OK(shut_down(server, accepted[0]));
	}
}

TEST(a_client_takes_over_a_passive_endpoints_address, PLAIN)
{
	const struct listener listener = LISTENER();
	struct peer *client = MSG_PEER(.state = NO_ENDPOINT);
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	struct fid_pep *donor;

	OK(fi_passive_ep(client->fabric, client->info, &donor, NULL));
	GIVES(fi_listen(donor), -FI_ENOEQ);
	OK(fi_setname(&donor->fid, &address, sizeof(address)));
	address = name_of(&donor->fid);
	assert_int_not_equal(address.sin_port, 0);
	client->info->handle = &donor->fid;
	client->ep = open_endpoint(client, client->info, client->cq);
	OK(fi_close(&donor->fid));
	assert_address(peer_of(HERE(connect_client(&listener, client))), address);
	ARRIVE(client, listener.peer);
}

TEST(the_event_queue_may_be_the_domains_and_there_is_no_address_vector, SILENT)
{
	struct peer *peer = MSG_PEER(.state = NO_ENDPOINT);
	struct fid_ep *ep;

	OK(fi_endpoint(peer->domain, peer->info, &ep, NULL));
	own(peer, &ep->fid);
	REFUSED(fi_ep_bind(ep, &peer->av->fid, 0), -FI_EINVAL, "address vector");
	OK(fi_ep_bind(ep, &peer->cq->fid, FI_TRANSMIT | FI_RECV));
	REFUSED(fi_enable(ep), -FI_ENOEQ, "event queue");
	OK(fi_domain_bind(peer->domain, &peer->eq->fid, 0));
	OK(fi_enable(ep));
	GIVES(fi_shutdown(ep, 0), -FI_ENOTCONN);
	GIVES(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
}

TEST(a_blocking_read_sees_the_request, NO_LINK)
{
	const struct listener listener = LISTENER();
	struct peer *client = MSG_PEER();
	struct fi_eq_cm_entry entry;
	uint32_t type;

	OK(fi_connect(client->ep, &listener.address, NULL, 0));
	UNTIL(fi_eq_sread(listener.peer->eq, &type, &entry, sizeof(entry),
			  configuration.engine ? -1 : 2, 0) > 0);
	assert_int_equal(type, FI_CONNREQ);
	fi_freeinfo(entry.info);
}
