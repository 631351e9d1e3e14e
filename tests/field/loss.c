/* A message that completed and never arrived is reported, and no later one takes its place. */
#include "tests/field/field.h"

enum {
	FIRST = 1,
	SECOND
};

static void send_number(struct peer *peer, struct fid_ep *ep, fi_addr_t to, int number)
{
	POST(fi_tinject(ep, &number, sizeof(number), to, 7));
}

/*
 * After something has broken the connection with FIRST on its way: either the receiver gets that,
 * or the sender is told and the receiver gets nothing.
 */
static void assert_first_or_error(struct peer *sender, struct fid_ep *ep, fi_addr_t to,
				  struct peer *receiver)
{
	int *number = blank(sizeof(*number));
	struct completion next;

	RECEIVE(receiver, number, sizeof(*number), .tag = 7);
	POST(try_send(
		ep, to,
		MESSAGE(&(int){SECOND}, sizeof(int), .tag = 7, .flags = FI_DELIVERY_COMPLETE)));
	const int error = HERE(outcome(sender, SENT)).entry.err;

	if (!error)
		DONE(receiver, RECEIVED);
	idle(20);
	if (error && read_completion(receiver->cq, &next))
		assert_int_equal(next.entry.err, 0);
	assert_true(*number == FIRST || (error && !*number && was_alerted("arrived")));
	drop_failed_injects(sender);
}

TEST(after_a_refused_rdma, ALONE | RC_ONLY)
{
	PAIR(a, b);
	const struct region region = expose(b, MEDIUM);

	ARRIVE(a, b);
	WRITE(a, b, &region, 1 << 20, blank(SMALL), SMALL, .context = context(0));
	send_number(a, a->ep, address_of(a, b), FIRST);
	FAILED(a, context(0), FI_EACCES);
	HERE(assert_first_or_error(a, a->ep, address_of(a, b), b));
}

static struct fid_ep *open_context(struct peer *peer, struct fid_ep *scalable, int index)
{
	struct fid_ep *context;

	OK(fi_tx_context(scalable, index, NULL, &context, NULL));
	own(peer, &context->fid);
	OK(fi_ep_bind(context, &peer->cq->fid, FI_TRANSMIT));
	OK(fi_enable(context));
	return context;
}

TEST(after_another_context_has_closed, ALONE | NOT_VERBS | NOT_SHM)
{
	struct peer *a = PEER(.state = NO_ENDPOINT, .more_caps = FI_NAMED_RX_CTX), *b = PEER();
	struct fid_ep *scalable;

	a->info->ep_attr->tx_ctx_cnt = 2;
	OK(fi_scalable_ep(a->domain, a->info, &scalable, NULL));
	own(a, &scalable->fid);
	OK(fi_scalable_ep_bind(scalable, &a->av->fid, 0));
	struct fid_ep *staying = open_context(a, scalable, 0),
		      *leaving = open_context(a, scalable, 1);
	const fi_addr_t to = address_of(a, b);

	insert_endpoint(b->av, scalable);
	POST(fi_tsend(leaving, blank(LARGE), LARGE, NULL, to, 1, context(0)));
	POST(try_send(staying, to, MESSAGE(.tag = 2, .flags = FI_DELIVERY_COMPLETE)));
	DONE(a, SENT);
	set_deaf(a, to, true);
	send_number(a, staying, to, FIRST);
	release(a, &leaving->fid);
	set_deaf(a, to, false);
	HERE(assert_first_or_error(a, staying, to, b));
	release(a, &staying->fid);
}

TEST(a_close_that_drops_injects_fails, ALONE | NOT_VERBS | NOT_SHM | ENGINE)
{
	struct remote b = REMOTE();

	setenv("FI_ONLOAD_PEER_TIMEOUT", "0.5", 1);
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	ORDER(&b, set_deaf, true);
	send_number(a, a->ep, b.address, FIRST);
	GIVES(close_owned(a, &a->ep->fid), -FI_ETIMEDOUT);
	assert_true(was_alerted("undelivered"));
	kill_remote(&b);
}

TEST(a_send_that_a_dead_process_never_read_is_reported, ALONE | NOT_VERBS)
{
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	kill_remote(&b);
	send_number(a, a->ep, b.address, FIRST);
	POST(try_receive(a->ep, b.address, MESSAGE(.tag = 1)));
	HERE(assert_lost(a, NULL, &b));
	HERE(assert_lost(a, RECEIVED, &b));
}

TEST(one_that_it_did_read_is_not, ALONE | NOT_VERBS)
{
	struct remote b = REMOTE();
	struct peer *a = PEER();

	introduce_remote(a, &b);
	ECHO(a, &b, SMALL);
	idle(50);
	kill_remote(&b);
	POST(try_receive(a->ep, b.address, MESSAGE(.tag = 1)));
	HERE(assert_lost(a, RECEIVED, &b));
	settle();
	assert_false(was_said("may not have arrived"));
}
