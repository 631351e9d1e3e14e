/* Bad arguments give the right code and one message, and leave the objects usable. */
#include <rdma/fi_collective.h>

#include "tests/api/support/support.h"

#define UNKNOWN_FLAG (1ULL << 39)

TEST(unknown_transfer_flags, PLAIN)
{
	PAIR(a, b);
	const fi_addr_t to = address_of(a, b);
	uint64_t word = 0;
	struct fi_ioc one = {&word, 1};
	const struct fi_msg_rma rma = {&(struct iovec){&word, 8},     NULL, 1,	  to,
				       &(struct fi_rma_iov){0, 8, 1}, 1,    SENT, 0};
	struct fi_msg_atomic atomic = {&one, NULL,	1,	to,   &(struct fi_rma_ioc){0, 1, 1},
				       1,    FI_UINT64, FI_SUM, SENT, 0};

	FOR_EACH(tag, both_kinds)
	{
		const struct message *message = MESSAGE(.tag = *tag, .flags = UNKNOWN_FLAG);

		REFUSED(try_send(a->ep, to, message), -FI_EBADFLAGS, "flag");
		REFUSED(try_receive(a->ep, to, message), -FI_EBADFLAGS, "flag");
	}
	REFUSED(try_send(a->ep, to, MESSAGE(.flags = FI_PEEK)), -FI_EBADFLAGS, "flag");
	REFUSED(try_send(a->ep, to, MESSAGE(.flags = FI_COMMIT_COMPLETE)), -FI_EBADFLAGS, "flag");
	REFUSED(try_receive(a->ep, to, MESSAGE(.flags = FI_DISCARD)), -FI_EBADFLAGS, "DISCARD");
	REFUSED(try_receive(a->ep, to, MESSAGE(.flags = FI_MULTI_RECV)), -FI_EBADFLAGS, "flag");
	REFUSED(fi_writemsg(a->ep, &rma, UNKNOWN_FLAG), -FI_EBADFLAGS, "flag");
	REFUSED(fi_readmsg(a->ep, &rma, UNKNOWN_FLAG), -FI_EBADFLAGS, "flag");
	REFUSED(fi_atomicmsg(a->ep, &atomic, FI_TAGGED), -FI_EOPNOTSUPP, "tagged");
	REFUSED(fi_atomicmsg(a->ep, &atomic, UNKNOWN_FLAG), -FI_EBADFLAGS, "flag");
	REFUSED(fi_fetch_atomicmsg(a->ep, &atomic, &one, NULL, 1, UNKNOWN_FLAG), -FI_EBADFLAGS,
		"flag");
	atomic.op = FI_CSWAP;
	REFUSED(fi_compare_atomicmsg(a->ep, &atomic, &one, NULL, 1, &one, NULL, 1, UNKNOWN_FLAG),
		-FI_EBADFLAGS, "flag");
	ARRIVE(a, b);
}

TEST(unknown_object_flags, SILENT)
{
	struct peer *a = PEER(.state = BOUND), *b = PEER();
	struct fid_cntr *counter = open_counter(a, FI_WAIT_NONE);
	fi_addr_t address = address_of(a, b);
	char name[NAME_BYTES];
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_mr *mr;

	OK(fi_getname(&b->ep->fid, name, &(size_t){sizeof(name)}));
	REFUSED(fi_ep_bind(a->ep, &counter->fid, UNKNOWN_FLAG), -FI_EBADFLAGS, "flag");
	REFUSED(fi_ep_bind(a->ep, &a->cq->fid, UNKNOWN_FLAG), -FI_EBADFLAGS, "flag");
	REFUSED(fi_cq_open(a->domain, &(struct fi_cq_attr){.flags = UNKNOWN_FLAG}, &cq, NULL),
		-FI_EBADFLAGS, "flag");
	REFUSED(fi_cntr_open(a->domain, &(struct fi_cntr_attr){.flags = UNKNOWN_FLAG}, &counter,
			     NULL),
		-FI_EBADFLAGS, "flag");
	REFUSED(fi_av_open(a->domain, &(struct fi_av_attr){.flags = UNKNOWN_FLAG}, &av, NULL),
		-FI_EBADFLAGS, "flag");
	REFUSED(fi_eq_open(a->fabric, &(struct fi_eq_attr){.flags = UNKNOWN_FLAG}, &eq, NULL),
		-FI_EBADFLAGS, "flag");
	REFUSED(fi_mr_reg(a->domain, name, 8, FI_SEND, 0, 1, UNKNOWN_FLAG, &mr, NULL),
		-FI_EBADFLAGS, "flag");
	REFUSED(fi_av_insert(a->av, name, 1, NULL, UNKNOWN_FLAG, NULL), -FI_EBADFLAGS, "flag");
	REFUSED(fi_av_remove(a->av, &address, 1, UNKNOWN_FLAG), -FI_EBADFLAGS, "flag");
	REFUSED(fi_control(&a->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | UNKNOWN_FLAG}),
		-FI_EBADFLAGS, "flag");
}

TEST(past_the_limits, PLAIN)
{
	PAIR(a, b);
	const fi_addr_t to = address_of(a, b);
	const size_t size = a->info->tx_attr->inject_size + 1;
	const size_t count = a->info->tx_attr->iov_limit + 1;
	struct iovec *parts = blank(count * sizeof(*parts));
	struct fi_rma_iov *remote = blank(1000 * sizeof(*remote));
	struct fi_msg_rma rma = {parts, NULL, 1, to, remote, a->info->tx_attr->rma_iov_limit + 1,
				 SENT,	0};
	void *data = blank(size);
	struct fid_mr *mr;

	REFUSED(fi_inject(a->ep, data, size, to), -FI_EMSGSIZE, "inject");
	REFUSED(fi_tinjectdata(a->ep, data, size, 0, to, 0), -FI_EMSGSIZE, "inject");
	REFUSED(try_send(a->ep, to, MESSAGE(data, size, .flags = FI_INJECT)), -FI_EMSGSIZE,
		"inject");
	REFUSED(fi_inject_write(a->ep, data, size, to, 0, 1), -FI_EMSGSIZE, "inject");
	REFUSED(fi_inject_atomic(a->ep, data, size, to, 0, 1, FI_UINT8, FI_SUM), -FI_EMSGSIZE,
		"inject");
	REFUSED(fi_sendv(a->ep, parts, NULL, count, to, SENT), -FI_EINVAL, "iov");
	REFUSED(fi_trecvv(a->ep, parts, NULL, count, to, 0, 0, SENT), -FI_EINVAL, "iov");
	REFUSED(fi_readv(a->ep, parts, NULL, count, to, 0, 1, SENT), -FI_EINVAL, "iov");
	REFUSED(fi_writemsg(a->ep, &rma, 0), -FI_EINVAL, "iov");
	REFUSED(fi_mr_regv(a->domain, parts, count, FI_SEND, 0, 1, 0, &mr, NULL), -FI_EINVAL,
		"iov");
	parts[0] = (struct iovec){data, 8};
	rma.rma_iov_count = 1;
	REFUSED(fi_writemsg(a->ep, &rma, 0), -FI_EINVAL, "");
	parts[1] = (struct iovec){data, SIZE_MAX - 4};
	REFUSED(fi_sendv(a->ep, parts, NULL, 2, to, SENT), -FI_EMSGSIZE, "");
	ARRIVE(a, b);
}

TEST(unknown_addresses, PLAIN)
{
	static const fi_addr_t unknown[] = {1, 1 << 30, FI_ADDR_NOTAVAIL - 1, FI_ADDR_NOTAVAIL};
	PAIR(a, b);
	uint64_t word = 0;

	FOR_EACH(to, unknown)
	{
		REFUSED(fi_send(a->ep, &word, 8, NULL, *to, SENT), -FI_EINVAL, "address");
		REFUSED(fi_tinject(a->ep, &word, 8, *to, 0), -FI_EINVAL, "address");
		REFUSED(fi_read(a->ep, &word, 8, NULL, *to, 0, 1, SENT), -FI_EINVAL, "address");
		REFUSED(fi_inject_atomic(a->ep, &word, 1, *to, 0, 1, FI_UINT64, FI_SUM), -FI_EINVAL,
			"address");
		if (*to != FI_ADDR_UNSPEC)
			REFUSED(fi_trecv(a->ep, &word, 8, NULL, *to, 0, 0, SENT), -FI_EINVAL,
				"address");
	}
	ARRIVE(a, b);
}

TEST(missing_buffers, PLAIN)
{
	PAIR(a, b);
	const fi_addr_t to = address_of(a, b);
	uint64_t word = 0;

	ARRIVE(a, b);
	REFUSED(fi_send(a->ep, NULL, 8, NULL, to, SENT), -FI_EINVAL, "NULL");
	REFUSED(fi_tinject(a->ep, NULL, 8, to, 0), -FI_EINVAL, "NULL");
	REFUSED(fi_trecv(a->ep, NULL, 8, NULL, to, 0, 0, SENT), -FI_EINVAL, "NULL");
	REFUSED(fi_sendv(a->ep, NULL, NULL, 1, to, SENT), -FI_EINVAL, "NULL");
	REFUSED(fi_read(a->ep, NULL, 8, NULL, to, 0, 1, SENT), -FI_EINVAL, "NULL");
	REFUSED(fi_atomic(a->ep, NULL, 1, NULL, to, 0, 1, FI_UINT64, FI_SUM, SENT), -FI_EINVAL,
		"NULL");
	REFUSED(fi_fetch_atomic(a->ep, &word, 1, NULL, NULL, NULL, to, 0, 1, FI_UINT64, FI_SUM,
				SENT),
		-FI_EINVAL, "NULL");
	REFUSED(try_receive(
			a->ep, to,
			MESSAGE(.flags = FI_CLAIM, .context = blank(sizeof(struct fi_context)))),
		-FI_EINVAL, "claim");
}

TEST(unknown_atomics, SILENT)
{
	static const int unknown[] = {-1, 19, 20, 1 << 20};
	PAIR(a, b);
	size_t count;

	FOR_EACH(value, unknown)
	{
		GIVES(fi_atomicvalid(a->ep, *value, FI_SUM, &count), -FI_EOPNOTSUPP);
		GIVES(fi_compare_atomicvalid(a->ep, FI_INT8, *value, &count), -FI_EOPNOTSUPP);
		REFUSED(fi_atomic(a->ep, &count, 1, NULL, address_of(a, b), 0, 1, *value, FI_SUM,
				  SENT),
			-FI_EOPNOTSUPP, "atomic");
	}
}

TEST(trigger_needs_its_capability, SILENT)
{
	PAIR(a, b);
	struct fi_triggered_context trigger = {FI_TRIGGER_THRESHOLD,
					       {{open_counter(a, FI_WAIT_NONE), 1}}};

	REFUSED(try_send(a->ep, address_of(a, b),
			 MESSAGE(.flags = FI_TRIGGER, .context = &trigger)),
		-FI_EBADFLAGS, "FI_TRIGGER");
}

TEST(wrong_state, SILENT)
{
	struct peer *a = PEER(.state = BOUND), *b = PEER();
	struct fid_cntr *counter = open_counter(b, FI_WAIT_NONE);
	struct fid_ep *bare;

	REFUSED(try_send(a->ep, address_of(a, b), MESSAGE(.tag = 1)), -FI_EOPBADSTATE, "enable");
	REFUSED(fi_ep_bind(b->ep, &counter->fid, FI_RECV), -FI_EOPBADSTATE, "enable");
	REFUSED(fi_ep_bind(a->ep, &counter->fid, FI_SEND), -FI_EDOMAIN, "domain");
	REFUSED(fi_ep_bind(a->ep, &a->av->fid, 0), -FI_EINVAL, "address vector");
	REFUSED(fi_ep_bind(a->ep, &a->cq->fid, FI_RECV), -FI_EINVAL, "queue");
	REFUSED(fi_ep_bind(a->ep, &a->fabric->fid, 0), -FI_EINVAL, "bind");
	OK(fi_endpoint(a->domain, a->info, &bare, NULL));
	own(a, &bare->fid);
	REFUSED(fi_enable(bare), -FI_ENOAV, "address vector");
	OK(fi_ep_bind(bare, &a->av->fid, 0));
	REFUSED(fi_enable(bare), -FI_ENOCQ, "queue");
}

TEST(objects_in_use_stay_open, PLAIN)
{
	PAIR(a, b);

	REFUSED(fi_close(&a->cq->fid), -FI_EBUSY, "");
	REFUSED(fi_close(&a->av->fid), -FI_EBUSY, "");
	REFUSED(fi_close(&a->domain->fid), -FI_EBUSY, "");
	REFUSED(fi_close(&a->fabric->fid), -FI_EBUSY, "");
	ARRIVE(a, b);
}

TEST(bad_attributes, SILENT)
{
	struct peer *a = PEER(.state = NO_ENDPOINT);
	struct fi_info *info = fi_dupinfo(a->info);
	const struct fi_mr_attr device = {.mr_iov = &(struct iovec){info, 8},
					  .iov_count = 1,
					  .access = FI_SEND,
					  .iface = FI_HMEM_CUDA};
	struct fid_cntr *counter;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_mr *mr;
	struct fid_ep *ep;

	REFUSED(fi_cq_open(a->domain, &(struct fi_cq_attr){.format = 99}, &cq, NULL), -FI_EINVAL,
		"format");
	REFUSED(fi_cq_open(a->domain, &(struct fi_cq_attr){.wait_obj = 99}, &cq, NULL), -FI_ENOSYS,
		"wait");
	REFUSED(fi_cq_open(a->domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_SET}, &cq, NULL),
		-FI_EINVAL, "wait");
	REFUSED(fi_cntr_open(a->domain, &(struct fi_cntr_attr){.events = 99}, &counter, NULL),
		-FI_ENOSYS, "EVENTS");
	REFUSED(fi_av_open(a->domain, &(struct fi_av_attr){.type = 99}, &av, NULL), -FI_EINVAL,
		"type");
	REFUSED(fi_mr_reg(a->domain, info, 8, FI_PEEK, 0, 1, 0, &mr, NULL), -FI_EINVAL, "access");
	REFUSED(fi_mr_reg(a->domain, info, SIZE_MAX, FI_SEND, 0, 1, 0, &mr, NULL), -FI_EINVAL, "");
	REFUSED(fi_mr_reg(a->domain, info, 8, FI_SEND, 8, 1, 0, &mr, NULL), -FI_EINVAL, "offset");
	REFUSED(fi_mr_regattr(a->domain, &device, 0, &mr), -FI_ENOSYS, "memory");
	info->ep_attr->type = FI_EP_MSG;
	REFUSED(fi_endpoint(a->domain, info, &ep, NULL), -FI_EINVAL, "");
	info->ep_attr->type = FI_EP_RDM;
	info->caps |= FI_HMEM;
	REFUSED(fi_endpoint(a->domain, info, &ep, NULL), -FI_EINVAL, "cap");
	fi_freeinfo(info);
}

TEST(what_is_not_offered, SILENT)
{
	struct peer *a = PEER();
	struct fid_pep *pep;
	struct fid_mc *group;
	size_t length = sizeof(size_t);
	void *ops;

	GIVES(fi_passive_ep(a->fabric, a->info, &pep, NULL), -FI_EINVAL);
	GIVES(fi_connect(a->ep, &length, NULL, 0), -FI_ENOSYS);
	GIVES(fi_accept(a->ep, NULL, 0), -FI_ENOSYS);
	GIVES(fi_shutdown(a->ep, 0), -FI_ENOSYS);
	GIVES(fi_getpeer(a->ep, &ops, &length), -FI_ENOSYS);
	GIVES(fi_join(a->ep, &length, 0, &group, NULL), -FI_ENOSYS);
	GIVES(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, 999, &ops, &length), -FI_ENOPROTOOPT);
	GIVES(fi_setopt(&a->ep->fid, 999, FI_OPT_MIN_MULTI_RECV, &ops, length), -FI_ENOPROTOOPT);
	for (size_t i = 0; i < a->owned_count; i++) {
		GIVES(fi_control(a->owned[i], 999, NULL), -FI_ENOSYS);
		GIVES(fi_open_ops(a->owned[i], "unknown", 0, &ops, NULL), -FI_ENOSYS);
	}
}
