/* A domain for each adapter, and what its RMA leaves to it. This is a group of tests/api/api-test.
 */
#include "tests/api/support/support.h"
#include "tests/verbs/connectx.h"

#define ON_CONNECTX (RC_ONLY | ALONE | CONNECTX | CALLER)

static struct fi_info *offers_for(uint64_t caps, const char *domain)
{
	struct fi_info *hints = make_hints(&(struct options){.caps = caps, .domain = domain}),
		       *info = NULL;

	fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	return info;
}

static void add_adapters(void)
{
	connectx("clear");
	connectx("add mlx5_0");
	connectx("add mlx5_1");
	connectx("add mlx5_2 roce");
}

TEST(equal_adapters_are_listed_and_a_worse_one_needs_its_name, ON_CONNECTX | NO_LINK)
{
	static const char *const names[] = {"onload", "mlx5_0", "mlx5_1"};

	add_adapters();
	struct fi_info *all = offers_for(FI_MSG, NULL), *each = all;

	for (size_t i = 0; i < COUNT(names); i++, each = each->next) {
		assert_string_equal(each->domain_attr->name, names[i]);
		assert_string_equal(each->nic->device_attr->name, names[i ? i : 1]);
		assert_string_equal(each->nic->device_attr->vendor_id, "0x15b3");
		assert_string_equal(each->nic->link_attr->network_type, "InfiniBand");
		assert_int_equal(each->nic->bus_attr->bus_type, i ? FI_BUS_PCI : FI_BUS_UNKNOWN);
		assert_true(each->nic->link_attr->speed >= 10000000000);
	}
	assert_null(each);
	assert_int_equal(all->next->next->nic->bus_attr->attr.pci.bus_id,
			 all->next->nic->bus_attr->attr.pci.bus_id + 1);
	fi_freeinfo(all);
	all = offers_for(FI_TAGGED, "mlx5_2");
	assert_string_equal(all->nic->link_attr->network_type, "Ethernet");
	assert_null(all->next);
	fi_freeinfo(all);
	assert_null(offers_for(FI_TAGGED, "mlx5_3"));
	connectx_reset(NULL);
}

TEST(an_mpi_is_shown_adapters_only_if_its_user_says_so, ON_CONNECTX | NO_LINK)
{
	for (int listed = 0; listed < 2; listed++) {
		setenv("FI_ONLOAD_LIST_ADAPTERS", listed ? "yes" : "", 1);
		struct fi_info *all = offers_for(FI_TAGGED, NULL);

		assert_int_equal(all->next != NULL, listed);
		fi_freeinfo(all);
	}
}

TEST(an_adapters_domain_uses_it_first_and_still_fails_over, ON_CONNECTX)
{
	add_adapters();
	PAIR(a, b, .domain = "mlx5_1");

	ARRIVE(a, b);
	const uint64_t before[] = {counted("requests"), connectx("get mlx5_1 requests")};

	for (int i = 0; i < 50; i++)
		ARRIVE(a, b);
	assert_true(counted("requests") < before[0] + 50);
	assert_true(connectx("get mlx5_1 requests") >= before[1] + 50);
	connectx("set mlx5_1 down");
	exchange(a, b, LARGE);
	close_peer(a);
	close_peer(b);
	connectx_reset(NULL);
}

/* The target has no engine and is not polled, so only its adapter can serve these. */
static void write_unattended(struct peer *a, struct peer *b)
{
	const struct region region = expose(b, LARGE);

	ARRIVE(a, b);
	settle();
	b->away = true;
	FOR_EACH(size, path_sizes)
	{
		WRITE(a, b, &region, 0, patterned(LARGE, 1), LARGE);
		WRITE(a, b, &region, 0, patterned(*size, 2), *size);
		DONE(a, SENT);
		DONE(a, SENT);
		assert_pattern(region.data, *size, 2);
	}
	b->away = false;
}

TEST(ordered_writes_need_no_target, ON_CONNECTX)
{
	PAIR(a, b, .more_order = FI_ORDER_RMA_WAW);

	HERE(write_unattended(a, b));
}

TEST(nor_does_a_region_that_is_not_counted_beside_one_that_is, ON_CONNECTX)
{
	PAIR(a, b, .more_order = FI_ORDER_RMA_WAW, .more_caps = FI_RMA_EVENT,
	     .mr_mode = PROVIDER_KEYS | FI_MR_RMA_EVENT);
	struct fid_cntr *counter = open_counter(b, FI_WAIT_NONE);
	struct region watched = {.data = blank(SMALL)};

	HERE(write_unattended(a, b));
	OK(fi_mr_reg(b->domain, watched.data, SMALL, REMOTE_ACCESS, 0, 0, FI_RMA_EVENT, &watched.mr,
		     NULL));
	own(b, &watched.mr->fid);
	OK(fi_mr_bind(watched.mr, &counter->fid, FI_REMOTE_WRITE));
	OK(fi_mr_enable(watched.mr));
	watched.address = (uintptr_t)watched.data;
	watched.key = fi_mr_key(watched.mr);
	WRITE(a, b, &watched, 0, blank(SMALL), SMALL);
	DONE(a, SENT);
	assert_int_equal(fi_cntr_read(counter), 1);
}
