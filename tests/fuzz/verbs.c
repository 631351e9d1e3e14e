/* An input is a series of steps for the rc and ud links of one endpoint, on a mocked adapter. */
#include "tests/fuzz/fuzz.h"
#include "tests/verbs/mock.h"
#include "tests/verbs/rig.h"

#define PEERS 4
#define STEPS_MAX 400
#define TOKEN 0x41414100

static struct rig *rig;
static struct mock_pair *datagrams;
static struct peer {
	struct end end;
	struct mock_pair *qp; /* where its frames arrive */
} peers[PEERS];

/* Each packet says how it was sent, as far as it has room. */
struct label {
	uint32_t token;
	uint32_t qpn;
	uint32_t length;
};

static void check_frame(const void *frame, size_t length, uint32_t token, uint32_t qpn)
{
	const struct label label = {token, qpn, (uint32_t)length};

	assert(length <= OL_BUFFER_SIZE);
	assert(!memcmp(frame, &label, ol_min(length, sizeof(label))));
	read_all(frame, length);
}

static void deliver(void *owner, const void *frame, size_t length)
{
	const struct peer *peer = owner;

	assert(peer->end.channel);
	check_frame(frame, length, peer->qp == datagrams ? peer->end.param.token : 0,
		    peer->qp->pair.qp_num);
}

static void take_contact(struct ol_link_host *host, struct ol_link *link, const void *message,
			 size_t length, const struct ol_conn_fds *fds)
{
	assert(length && length <= OL_CM_MSG_MAX);
	check_frame(message, length, 0, rig->iface->ud_qpn);
}

static void note_failure(void *owner, int error, const char *cause)
{
	struct peer *peer = owner;

	assert(error && !peer->end.failures);
	peer->end.failures++;
}

static struct ol_name take_name(struct input *input)
{
	struct ol_name name = rig->host.name;

	mutate(&name, sizeof(name), take_string(input));
	return name;
}

static void open_channel(struct peer *peer, struct ol_link *link, struct input *input)
{
	const struct ol_name name = take_name(input);
	struct end *end = &peer->end;

	end_close(end);
	*end = (struct end){.link = link, .param.token = TOKEN + (uint32_t)(peer - peers)};
	if (!link->ops->reaches(link, &name) ||
	    link->ops->create(link, &name, &end->param, NULL, &end->channel))
		return;
	peer->qp = link == rig->rc ? mock.pairs : datagrams;
	end->channel->owner = peer;
	end->channel->deliver = deliver;
	end->channel->fail = note_failure;

	struct ol_conn_param theirs = end->param;
	mutate(&theirs, sizeof(theirs), take_string(input));
	if (link->ops->join(end->channel, &theirs, NULL) || link->ops->start(end->channel))
		end_close(end);
}

static void arrive(struct input *input)
{
	const unsigned to = take_byte(input), from = take_byte(input), manner = take_byte(input);
	struct mock_pair *qp = to < PEERS && peers[to].end.channel ? peers[to].qp : datagrams;
	const uint32_t header = qp == datagrams ? sizeof(struct ibv_grh) : 0;
	const struct ibv_wc completion = {
		.status = manner & 1 ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS,
		.opcode = manner & 2 ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.wc_flags = !(manner & 4) == (qp == datagrams) ? IBV_WC_WITH_IMM
			    : manner & 8 && qp != datagrams    ? IBV_WC_WITH_INV
							       : 0,
		.imm_data = from == PEERS ? 0 : TOKEN + from,
		.byte_len = take_pair(input),
	};
	/* One that has no right to be delivered carries a token that nobody has. */
	const struct label label = {manner & 7	      ? ~0U
				    : qp == datagrams ? completion.imm_data
						      : 0,
				    qp->pair.qp_num, completion.byte_len - header};
	char *buffer = mock_receive(qp, completion);

	if (buffer)
		memcpy(buffer + header, &label, sizeof(label));
}

static void take_step(struct input *input)
{
	const unsigned action = take_byte(input), choice = take_byte(input);
	struct peer *peer = &peers[choice % PEERS];
	struct ol_channel *channel = peer->end.channel;

	switch (action % 7) {
	case 0:
		open_channel(peer, choice & 8 ? rig->ud : rig->rc, input);
		break;
	case 1:
		arrive(input);
		break;
	case 2:
		if (channel)
			end_try_send(&peer->end, 4 + take_pair(input) % (channel->frame_max - 3),
				     choice & 8 ? OL_FRAME_MORE : 0);
		break;
	case 3:
		rig_turn(OL_NEVER);
		break;
	case 4:
		if (channel && peer->qp != datagrams)
			peer->qp->fails_with = 1 + take_byte(input) % IBV_WC_GENERAL_ERR;
		break;
	case 5:
		end_close(&peer->end);
		break;
	default: {
		const struct ol_name name = take_name(input);

		rig->ud->ops->send_cm_msg(rig->ud, &name, &name, sizeof(name), NULL);
	}
	}
}

static unsigned receives_at_hand(const struct ol_srq *srq)
{
	unsigned count = mock_receives_posted(srq->handle);

	for (const struct ibv_recv_wr *spent = srq->spent; spent; spent = spent->next)
		count++;
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = {data, size};

	/* The cache would start a thread for each input. */
	setenv("FI_ONLOAD_PIN_CACHE", "0", 0);
	mock_reset();
	rig = rig_open();
	rig->host.cm_msg_arrived = take_contact;
	datagrams = mock.pairs;
	for (int step = 0; step < STEPS_MAX && input.length; step++)
		take_step(&input);
	for (size_t i = 0; i < PEERS; i++)
		end_close(&peers[i].end);
	ol_verbs_iface_drain(rig->iface);
	assert(receives_at_hand(&rig->iface->srq) == rig->iface->srq.bufpool.count);
	rig_close(rig);
	assert(!mock.pairs && !mock.handles && !mock.locked);
	return 0;
}
