/* fi_getinfo(3). */
#include <dlfcn.h>

#include "tests/api/support/support.h"

#define DIRECTIONS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define BOTH_COMMS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ONLY_WHEN_HINTED                                                                           \
	(FI_RMA_EVENT | FI_SOURCE | FI_SOURCE_ERR | FI_TRIGGER | FI_NAMED_RX_CTX | FI_SHARED_AV)
#define CONTEXTS (FI_CONTEXT | FI_CONTEXT2)

static void assert_has(uint64_t bits, uint64_t wanted)
{
	assert_int_equal(bits & wanted, wanted);
}

static void check_consistent(const struct fi_info *info)
{
	assert_string_equal(info->fabric_attr->prov_name, "onload");
	assert_true(info->fabric_attr->name && info->domain_attr->name);
	assert_has(info->caps, info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps);
	assert_false(info->tx_attr->caps & (FI_RECV | REMOTE_ACCESS | FI_MULTI_RECV | FI_SOURCE |
					    FI_DIRECTED_RECV | FI_RMA_EVENT | BOTH_COMMS));
	assert_false(info->rx_attr->caps & (FI_SEND | FI_READ | FI_WRITE | FI_FENCE | BOTH_COMMS));
	assert_true(info->tx_attr->inject_size <= info->ep_attr->max_msg_size);
	assert_true(info->tx_attr->size && info->rx_attr->size);
	assert_true(!info->nic ||
		    (info->nic->device_attr && info->nic->bus_attr && info->nic->link_attr));
}

/* Frees the hints. */
static struct fi_info *answer_to(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info;

	assert_code(fi_getinfo(version, NULL, NULL, 0, hints, &info), 0);
	for (const struct fi_info *each = info; each; each = each->next)
		check_consistent(each);
	fi_freeinfo(hints);
	return info;
}

static struct fi_info *usual_hints(void)
{
	return make_hints(&(struct options){0});
}

TEST(without_hints, SILENT)
{
	const uint32_t versions[] = {FI_VERSION(1, 5), API_VERSION, fi_version()};

	FOR_EACH(version, versions)
	{
		struct fi_info *info = HERE(answer_to(*version, NULL));

		assert_int_equal(info->ep_attr->type, FI_EP_RDM);
		assert_has(info->caps, USUAL_CAPS | DIRECTIONS | BOTH_COMMS);
		assert_false(info->caps & (ONLY_WHEN_HINTED | FI_HMEM | FI_COLLECTIVE));
		assert_int_equal(info->mode, 0);
		assert_has(info->tx_attr->msg_order, FI_ORDER_SAS | ATOMIC_ORDER);
		assert_int_equal(info->ep_attr->max_msg_size, SIZE_MAX);
		assert_true(info->ep_attr->mem_tag_format >> 63);
		assert_int_equal(info->domain_attr->cq_data_size, 8);
		assert_int_equal(info->domain_attr->mr_key_size, 8);
		assert_int_equal(info->domain_attr->max_ep_tx_ctx, 1);
		assert_int_equal(info->domain_attr->max_ep_rx_ctx, 1);
		fi_freeinfo(info);
	}
}

TEST(version_zero_and_missing_attributes, SILENT)
{
	struct fi_info bare = {.caps = FI_RMA | FI_ATOMIC};
	struct fi_info *info;

	fi_freeinfo(HERE(answer_to(0, NULL)));
	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, &bare, &info));
	check_consistent(info);
	fi_freeinfo(info);
}

static const struct consumer {
	uint32_t version;
	uint64_t caps;
	uint64_t mode;
	int mr_mode;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_av_type av_type;
	uint64_t order;
	uint64_t tx_flags;
	uint64_t tag_format;
} consumers[] = {
	/* MPICH 5 */
	{API_VERSION, USUAL_CAPS | DIRECTIONS | BOTH_COMMS, CONTEXTS | FI_ASYNC_IOV | FI_RX_CQ_DATA,
	 FI_MR_ENDPOINT, FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL, FI_AV_TABLE,
	 FI_ORDER_SAS | ATOMIC_ORDER, FI_COMPLETION | FI_DELIVERY_COMPLETE, 0x00c000007fffffff},
	/* Intel MPI */
	{FI_VERSION(1, 5), USUAL_CAPS | DIRECTIONS | BOTH_COMMS,
	 CONTEXTS | FI_ASYNC_IOV | FI_RX_CQ_DATA, PROVIDER_KEYS, FI_THREAD_DOMAIN,
	 FI_PROGRESS_MANUAL, FI_AV_TABLE, FI_ORDER_SAS, FI_COMPLETION, 0},
	/* Open MPI's messages, 4.1 and 5 */
	{FI_VERSION(1, 5), FI_TAGGED | FI_DIRECTED_RECV | BOTH_COMMS, CONTEXTS, 0, FI_THREAD_DOMAIN,
	 FI_PROGRESS_UNSPEC, FI_AV_MAP, FI_ORDER_SAS, FI_COMPLETION, 0},
	{FI_VERSION(1, 9), FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | BOTH_COMMS, CONTEXTS,
	 FI_MR_ALLOCATED, FI_THREAD_SAFE, FI_PROGRESS_UNSPEC, FI_AV_MAP, FI_ORDER_SAS,
	 FI_COMPLETION, 0},
	/* Open MPI's windows, 4.1 and 5 */
	{FI_VERSION(1, 5), FI_RMA | FI_ATOMIC, CONTEXTS, PROVIDER_KEYS, FI_THREAD_UNSPEC,
	 FI_PROGRESS_UNSPEC, FI_AV_UNSPEC, 0, FI_DELIVERY_COMPLETE, 0},
	{FI_VERSION(1, 9), FI_RMA | FI_ATOMIC, CONTEXTS, PROVIDER_KEYS | FI_MR_ENDPOINT,
	 FI_THREAD_DOMAIN, FI_PROGRESS_UNSPEC, FI_AV_UNSPEC, 0,
	 FI_COMPLETION | FI_DELIVERY_COMPLETE, 0},
};

TEST(hints_of_the_mpis, SILENT)
{
	FOR_EACH(mpi, consumers)
	{
		struct fi_info *hints = fi_allocinfo();

		hints->caps = mpi->caps;
		hints->mode = mpi->mode;
		*hints->ep_attr = (struct fi_ep_attr){FI_EP_RDM, .mem_tag_format = mpi->tag_format};
		*hints->domain_attr = (struct fi_domain_attr){.threading = mpi->threading,
							      .control_progress = mpi->progress,
							      .data_progress = mpi->progress,
							      .resource_mgmt = FI_RM_ENABLED,
							      .av_type = mpi->av_type,
							      .mr_mode = mpi->mr_mode,
							      .cq_data_size = 4};
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = mpi->order;
		hints->tx_attr->op_flags = mpi->tx_flags;
		hints->rx_attr->op_flags = mpi->tx_flags & FI_COMPLETION;
		struct fi_info *info = HERE(answer_to(mpi->version, hints));
		const struct fi_domain_attr *domain = info->domain_attr;
		const bool native = configuration.verbs && (mpi->mr_mode & FI_MR_PROV_KEY);

		assert_has(info->caps, mpi->caps);
		assert_false(info->caps & ONLY_WHEN_HINTED);
		assert_int_equal(info->mode | domain->mode, 0);
		assert_has(mpi->mr_mode, domain->mr_mode);
		if (configuration.link != FI_ONLOAD_LINK_UD)
			assert_int_equal(domain->mr_mode, native ? PROVIDER_KEYS : 0);
		assert_true(!mpi->threading || domain->threading == mpi->threading);
		assert_true(!mpi->progress || domain->data_progress == mpi->progress);
		assert_true(!mpi->av_type || domain->av_type == mpi->av_type);
		assert_int_equal(domain->resource_mgmt, FI_RM_ENABLED);
		assert_int_equal(domain->max_ep_tx_ctx, 1);
		assert_has(info->tx_attr->msg_order & info->rx_attr->msg_order, mpi->order);
		assert_int_equal(info->tx_attr->op_flags, mpi->tx_flags);
		assert_int_equal(info->rx_attr->op_flags, mpi->tx_flags & FI_COMPLETION);
		assert_has(info->ep_attr->mem_tag_format, mpi->tag_format);
		if (mpi->order & ATOMIC_ORDER)
			assert_true(info->ep_attr->max_order_raw_size &&
				    info->ep_attr->max_order_war_size &&
				    info->ep_attr->max_order_waw_size);
		fi_freeinfo(info);
	}
}

TEST(only_the_primary_capabilities_asked_for, SILENT)
{
	static const uint64_t asked[] = {FI_MSG, FI_TAGGED | FI_SEND, FI_MSG | FI_RECV,
					 FI_RMA | FI_READ | FI_REMOTE_WRITE, FI_ATOMIC};
	const uint64_t primary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;

	FOR_EACH(caps, asked)
	{
		struct fi_info *info =
			HERE(answer_to(API_VERSION, make_hints(&(struct options){.caps = *caps})));

		assert_int_equal(info->caps & primary, *caps & primary);
		if (*caps & DIRECTIONS)
			assert_int_equal(info->caps & DIRECTIONS, *caps & DIRECTIONS);
		else
			assert_has(info->caps, *caps == FI_MSG
						       ? FI_SEND | FI_RECV
						       : FI_READ | FI_WRITE | REMOTE_ACCESS);
		fi_freeinfo(info);
	}
}

TEST(hints_for_one_direction_leave_the_other, SILENT)
{
	struct fi_info *hints = make_hints(&(struct options){.caps = FI_MSG | FI_RMA});

	hints->tx_attr->caps = FI_MSG | FI_SEND | FI_RMA | FI_WRITE;
	struct fi_info *info = HERE(answer_to(API_VERSION, hints));
	assert_has(info->caps, DIRECTIONS);
	assert_has(info->rx_attr->caps, FI_RECV | REMOTE_ACCESS);
	fi_freeinfo(info);
}

TEST(ordered_size_is_at_least_the_hint, SILENT)
{
	struct fi_info *hints = make_hints(&(struct options){.caps = FI_RMA, .unordered = true});

	hints->ep_attr->type = FI_EP_UNSPEC;
	hints->ep_attr->max_order_waw_size = 8;
	struct fi_info *info = HERE(answer_to(API_VERSION, hints));
	for (const struct fi_info *each = info; each; each = each->next)
		assert_true(each->ep_attr->max_order_waw_size >= 8);
	fi_freeinfo(info);
}

TEST(extras_come_when_hinted, SILENT)
{
	struct fi_info *hints =
		make_hints(&(struct options){.more_caps = ONLY_WHEN_HINTED | FI_FENCE});
	struct fi_info *info = HERE(answer_to(API_VERSION, hints));

	assert_has(info->caps, ONLY_WHEN_HINTED | FI_FENCE);
	assert_has(info->rx_attr->caps, FI_RMA_EVENT | FI_SOURCE | FI_SOURCE_ERR);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	assert_true(info->domain_attr->max_ep_tx_ctx > 1 && info->domain_attr->max_ep_rx_ctx > 1);
	fi_freeinfo(info);
}

TEST(an_answer_is_a_valid_hint, SILENT)
{
	struct fi_info *first = HERE(answer_to(API_VERSION, NULL));

	for (const struct fi_info *each = first; each; each = each->next) {
		struct fi_info *again = HERE(answer_to(API_VERSION, fi_dupinfo(each)));

		assert_int_equal(again->caps, each->caps);
		assert_int_equal(again->ep_attr->type, each->ep_attr->type);
		fi_freeinfo(again);
	}
	fi_freeinfo(first);
}

static void assert_unmet(struct fi_info *hints)
{
	struct fi_info *info = NULL;

	assert_code(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

#define UNMET(field, value)                                                                        \
	do {                                                                                       \
		struct fi_info *hints = usual_hints();                                             \
		hints->field = (value);                                                            \
		HERE(assert_unmet(hints));                                                         \
	} while (0)

/* The symbol that this program was linked to would drop the fields that its headers lack. */
static void assert_newer_field_unmet(size_t offset)
{
	__typeof__(fi_getinfo) *newest = dlsym(RTLD_DEFAULT, "fi_getinfo");
	struct fi_info *hints = usual_hints(), *info = NULL;

	((char *)hints->domain_attr)[offset] = 2;
	assert_code(newest(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(hints_that_cannot_be_met, SILENT)
{
	UNMET(caps, FI_MSG | FI_HMEM);
	UNMET(caps, FI_MSG | FI_MULTICAST);
	UNMET(caps, FI_MSG | 1ULL << 48); /* FI_VARIABLE_MSG, which libfabric 2 defines as 0 */
	UNMET(caps, FI_RMA | FI_RMA_PMEM);
	UNMET(caps, FI_MSG | 1ULL << 45);
	UNMET(addr_format, FI_ADDR_PSMX2);
	UNMET(ep_attr->type, FI_EP_MSG); /* with FI_DIRECTED_RECV */
	UNMET(ep_attr->type, FI_EP_DGRAM);
	UNMET(ep_attr->protocol, FI_PROTO_IWARP);
	UNMET(ep_attr->tx_ctx_cnt, 1 << 20);
	UNMET(ep_attr->auth_key_size, 8);
	UNMET(tx_attr->caps, FI_HMEM);
	UNMET(tx_attr->op_flags, FI_COMMIT_COMPLETE);
	UNMET(tx_attr->inject_size, 1 << 20);
	UNMET(tx_attr->iov_limit, 1000);
	UNMET(tx_attr->rma_iov_limit, 1000);
	UNMET(tx_attr->comp_order, FI_ORDER_SAS);
	UNMET(rx_attr->iov_limit, 1000);
	UNMET(domain_attr->threading, 99);
	UNMET(domain_attr->data_progress, 99);
	UNMET(domain_attr->av_type, 99);
	UNMET(domain_attr->cq_data_size, 9);
	UNMET(domain_attr->mr_iov_limit, 1000);
	UNMET(domain_attr->name, strdup("another"));
	UNMET(fabric_attr->name, strdup("another"));
	if (fi_version() >= FI_VERSION(2, 0)) {
		HERE(assert_newer_field_unmet(192)); /* max_ep_auth_key */
		HERE(assert_newer_field_unmet(200)); /* max_group_id */
	}
	UNMET(domain_attr->tx_ctx_cnt, 1 << 20);
	UNMET(domain_attr->rx_ctx_cnt, 1 << 20);
	UNMET(domain_attr->mr_cnt, SIZE_MAX);
}

TEST(automatic_progress_needs_the_engine, CALLER | NO_LINK)
{
	UNMET(domain_attr->data_progress, FI_PROGRESS_AUTO);
}

TEST(progress_is_automatic, SILENT)
{
	struct fi_info *info = HERE(answer_to(API_VERSION, usual_hints()));

	assert_int_equal(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	fi_freeinfo(info);
}

TEST(registration_modes_before_1_5, SILENT)
{
	for (int mode = MR_BASIC; mode <= MR_SCALABLE; mode++) {
		struct fi_info *hints = usual_hints();

		hints->domain_attr->mr_mode = mode;
		struct fi_info *info = HERE(answer_to(FI_VERSION(1, 4), hints));
		assert_int_equal(info->domain_attr->mr_mode, mode);
		fi_freeinfo(info);
	}
}

TEST(open_objects_in_the_hints_are_returned, SILENT)
{
	const struct peer *peer = PEER();
	struct fi_info *hints = make_hints(&peer->options);

	hints->fabric_attr->fabric = peer->fabric;
	hints->domain_attr->domain = peer->domain;
	struct fi_info *info = answer_to(API_VERSION, hints);

	assert_ptr_equal(info->fabric_attr->fabric, peer->fabric);
	assert_ptr_equal(info->domain_attr->domain, peer->domain);
	fi_freeinfo(info);
}

TEST(the_nic_survives_copying_and_is_printed, SILENT)
{
	struct fi_info *info = HERE(answer_to(API_VERSION, usual_hints()));
	struct fi_info *copy = fi_dupinfo(info);

	fi_freeinfo(info);
	if (!configuration.verbs)
		assert_string_equal(copy->nic->device_attr->name, "lo");
	assert_int_equal(copy->nic->link_attr->state, FI_LINK_UP);
	assert_true(copy->nic->link_attr->mtu >= 1024);
	assert_non_null(strstr(fi_tostr(copy, FI_TYPE_INFO), "FI_LINK_UP"));
	assert_non_null(strstr(fi_tostr(copy, FI_TYPE_INFO), "FI_EP_RDM"));
	fi_freeinfo(copy);
}

TEST(counters_have_their_full_range, SILENT)
{
	__typeof__(fi_getinfo) *newest = dlsym(RTLD_DEFAULT, "fi_getinfo");
	const size_t offset = 208; /* of max_cntr_value, from libfabric 2.5 */
	struct fi_info *info;

	OK(newest(fi_version(), NULL, NULL, 0, NULL, &info));
	for (size_t i = 0; i < 2 && fi_version() >= FI_VERSION(2, 5); i++)
		assert_int_equal(((uint64_t *)((char *)info->domain_attr + offset))[i], UINT64_MAX);
	fi_freeinfo(info);
}

TEST(a_type_that_lacks_a_domain_capability_is_left_out, SILENT)
{
	struct fi_info *hints = fi_allocinfo();

	hints->domain_attr->caps = FI_SHARED_AV;
	struct fi_info *all = HERE(answer_to(API_VERSION, hints));

	for (const struct fi_info *each = all; each; each = each->next)
		assert_has(each->domain_attr->caps, FI_SHARED_AV);
	fi_freeinfo(all);
}

TEST(triggers_are_shown_without_hints_when_mpichs_user_asks, SILENT | ALONE)
{
	setenv("FI_PROVIDER", "onload", 1);
	for (int asked = 0; asked < 2; asked++) {
		struct fi_info *all, *own;

		setenv("MPIR_CVAR_CH4_OFI_ENABLE_TRIGGERED", asked ? "1" : "0", 1);
		OK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &all));
		for (own = all; strcmp(own->fabric_attr->prov_name, "onload") != 0;)
			own = own->next;
		assert_int_equal(own->caps & (FI_TRIGGER | FI_RMA_EVENT),
				 asked ? FI_TRIGGER | FI_RMA_EVENT : 0);
		fi_freeinfo(all);
	}
}
