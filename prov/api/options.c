/* An endpoint's options, its name, and fi_cancel. */
#include <rdma/fi_cm.h>
#include <stdio.h>

#include "api/address.h"
#include "api/collective.h"
#include "api/trigger.h"
#include "api/unsupported.h"
#include "proto/post.h"
#include "stats/stats.h"

/* Options that libfabric added after 1.17. Each size comes once for each class of transfer. */
enum {
	OPTION_MAX_SIZE = 12,
	OPTION_INJECT_SIZE = 16,
	OPTION_SIZES_END = 20,
	CLASS_ATOMIC = 3,
};

static bool is_size_option(int option)
{
	return option >= OPTION_MAX_SIZE && option < OPTION_SIZES_END;
}

static size_t size_limit(const struct ol_endpoint *endpoint, int option)
{
	if (option >= OPTION_INJECT_SIZE)
		return ol_min(endpoint->length_max, OL_INJECT_MAX);
	if (option == OPTION_MAX_SIZE + CLASS_ATOMIC)
		return ol_min(endpoint->length_max, OL_ATOMIC_LENGTH_MAX);
	return endpoint->length_max < OL_LENGTH_MAX ? endpoint->length_max : SIZE_MAX;
}

static int give(void *value, size_t *length, const void *bytes, size_t size)
{
	const bool fits = value && *length >= size;

	*length = size;
	if (!fits)
		return ol_fail(FI_ETOOSMALL, "the option's value takes %zu bytes", size);
	memcpy(value, bytes, size);
	return 0;
}

/* A shared receive context has only one. */
static bool has_option(const struct ol_endpoint *endpoint, int level, int option)
{
	return level == FI_OPT_ENDPOINT && (endpoint->proto || option == FI_OPT_MIN_MULTI_RECV);
}

static int get_option(fid_t fid, int level, int option, void *value, size_t *length)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	struct fi_onload_traffic traffic[FI_ONLOAD_LINK_COUNT];

	if (!has_option(endpoint, level, option))
		return -FI_ENOPROTOOPT;
	if (!length)
		return ol_fail(FI_EINVAL, "fi_getopt needs a length");
	if (is_size_option(option))
		return give(value, length, &endpoint->sizes[option - OPTION_MAX_SIZE],
			    sizeof(size_t));
	switch (option) {
	case FI_OPT_MIN_MULTI_RECV:
		return give(value, length, &endpoint->rx.queue->min_multi_recv, sizeof(size_t));
	case FI_OPT_ONLOAD_PIPELINE:
		return give(value, length, endpoint->pipeline, strlen(endpoint->pipeline) + 1);
	case FI_OPT_ONLOAD_LINGER:
		return give(value, length, &(size_t){!endpoint->proto->closes_abruptly},
			    sizeof(size_t));
	case FI_OPT_ONLOAD_TRAFFIC:
		ol_control_enter(endpoint->domain);
		ol_stats_traffic(endpoint->proto->stats, traffic);
		ol_control_leave(endpoint->domain);
		return give(value, length, traffic,
			    *length && *length % sizeof(*traffic) == 0
				    ? ol_min(*length, sizeof(traffic))
				    : sizeof(traffic));
	default:
		return -FI_ENOPROTOOPT;
	}
}

static int set_pipeline(struct ol_endpoint *endpoint, const char *value, size_t length)
{
	char text[OL_PIPELINE_TEXT_MAX];
	struct ol_reason reason;

	if (endpoint->scalable)
		return ol_fail(FI_EINVAL, "a context has the pipeline of its scalable endpoint");
	if (endpoint->enabled)
		return ol_fail(FI_EOPBADSTATE, "the pipeline must be set before fi_enable");
	length = strnlen(value, length);
	if (length >= sizeof(text))
		return ol_fail(FI_EINVAL, "a pipeline has at most %zu characters",
			       sizeof(text) - 1);
	snprintf(text, sizeof(text), "%.*s", (int)length, value);
	const int error = ol_endpoint_choose_pipeline(endpoint, text, &reason);
	return error ? ol_fail(-error, "%s", reason.text) : 0;
}

static int set_option(fid_t fid, int level, int option, const void *value, size_t length)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	const bool takes_size = option == FI_OPT_MIN_MULTI_RECV || option == FI_OPT_ONLOAD_LINGER ||
				is_size_option(option);
	size_t size;

	if (!has_option(endpoint, level, option) ||
	    !(takes_size || option == FI_OPT_ONLOAD_PIPELINE))
		return -FI_ENOPROTOOPT;
	if (!value || (takes_size && length != sizeof(size)))
		return ol_fail(FI_EINVAL, "option %d has no value, or one of the wrong size",
			       option);
	if (!takes_size)
		return set_pipeline(endpoint, value, length);
	memcpy(&size, value, sizeof(size));
	if (option == FI_OPT_MIN_MULTI_RECV) {
		ol_control_enter(endpoint->domain);
		endpoint->rx.queue->min_multi_recv = size;
		for (size_t i = 0; i < OL_CONTEXTS_MAX && endpoint->rx_contexts[i]; i++)
			endpoint->rx_contexts[i]->rx.queue->min_multi_recv = size;
		ol_control_leave(endpoint->domain);
	} else if (option == FI_OPT_ONLOAD_LINGER) {
		endpoint->proto->closes_abruptly = !size;
	} else if (size > size_limit(endpoint, option)) {
		return ol_fail(FI_EINVAL, "option %d can be at most %zu", option,
			       size_limit(endpoint, option));
	} else {
		/* A lower size is the application's promise; nothing depends on it. */
		endpoint->sizes[option - OPTION_MAX_SIZE] = size;
	}
	return 0;
}

void ol_endpoint_init_sizes(struct ol_endpoint *endpoint)
{
	for (int option = OPTION_MAX_SIZE; option < OPTION_SIZES_END; option++)
		endpoint->sizes[option - OPTION_MAX_SIZE] = size_limit(endpoint, option);
}

/* An operation that has matched or begun completes as it would have. */
static ssize_t cancel(fid_t fid, void *context)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);

	ol_domain_enter(endpoint->domain);
	if (!ol_receive_cancel(&endpoint->rx, context) && context &&
	    !ol_trigger_cancel(endpoint, context) && endpoint->proto)
		ol_ep_cancel(endpoint->proto, context);
	ol_domain_leave(endpoint->domain);
	return 0;
}

static int get_name(fid_t fid, void *address, size_t *length)
{
	const struct ol_endpoint *endpoint = ol_endpoint(fid);

	if (!length || !endpoint->proto)
		return ol_fail(FI_EINVAL, "fi_getname needs an endpoint and a length");
	const struct ol_link_host *host = &endpoint->proto->host;
	const struct ol_name packed = ol_name_with_rails(&host->name, &host->rails);
	const struct ol_name name = ol_name_with_secret(&packed, &endpoint->proto->secret);

	return ol_address_give(endpoint->domain->address_format, &name, address, length)
		       ? 0
		       : -FI_ETOOSMALL;
}

static int set_name(fid_t fid, void *address, size_t length)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	const uint32_t format = endpoint->domain->address_format;
	struct ol_name name;

	if (ol_endpoint_class(endpoint) != FI_CLASS_EP || !ol_format_is_socket(format))
		return ol_fail(FI_ENOSYS,
			       "fi_setname needs a plain endpoint with a socket address");
	if (endpoint->enabled)
		return ol_fail(FI_EOPBADSTATE, "fi_setname must come before fi_enable");
	if (!address || length < ol_address_length(format, address) ||
	    !ol_address_read(format, address, &name))
		return ol_fail(FI_EINVAL, "the address does not fit addr_format");
	return ol_endpoint_move(endpoint, &name);
}

struct fi_ops_ep ol_ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
	.tx_ctx = ol_tx_context_open,
	.rx_ctx = ol_rx_context_open,
	.rx_size_left = OL_UNSUPPORTED,
	.tx_size_left = OL_UNSUPPORTED,
};

struct fi_ops_cm ol_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = OL_UNSUPPORTED,
	.connect = OL_UNSUPPORTED,
	.listen = OL_UNSUPPORTED,
	.accept = OL_UNSUPPORTED,
	.reject = OL_UNSUPPORTED,
	.shutdown = OL_UNSUPPORTED,
	.join = ol_join,
};
