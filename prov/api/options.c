/* An endpoint's options, its name, and fi_cancel. */
#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "api/address.h"
#include "api/collective.h"
#include "api/trigger.h"
#include "api/unsupported.h"
#include "proto/open.h"
#include "proto/post.h"
#include "stats/stats.h"

/* Options that libfabric added after 1.17. Each size comes once for each class of transfer. */
enum {
	OPTION_SHARED_MEMORY_PERMITTED = 11,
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

int ol_option_give(void *value, size_t *length, const void *bytes, size_t size)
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
	return level == FI_OPT_ENDPOINT &&
	       (ol_endpoint_class(endpoint) != FI_CLASS_SRX_CTX || option == FI_OPT_MIN_MULTI_RECV);
}

static struct ol_endpoint *owner_of(struct ol_endpoint *endpoint)
{
	return endpoint->scalable ? endpoint->scalable : endpoint;
}

static int get_option(fid_t fid, int level, int option, void *value, size_t *length)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	struct fi_onload_traffic traffic[FI_ONLOAD_LINK_COUNT] = {0};

	if (!has_option(endpoint, level, option))
		return -FI_ENOPROTOOPT;
	if (!length)
		return ol_fail(FI_EINVAL, "fi_getopt needs a length");
	if (is_size_option(option))
		return ol_option_give(value, length, &endpoint->sizes[option - OPTION_MAX_SIZE],
				      sizeof(size_t));
	switch (option) {
	case FI_OPT_MIN_MULTI_RECV:
		return ol_option_give(value, length, &endpoint->rx.queue->min_multi_recv,
				      sizeof(size_t));
	case FI_OPT_CM_DATA_SIZE:
		return endpoint->msg_ep
			       ? ol_option_give(value, length, &(size_t){OL_CONNECT_DATA_MAX},
						sizeof(size_t))
			       : -FI_ENOPROTOOPT;
	case FI_OPT_ONLOAD_PIPELINE:
		return ol_option_give(value, length, ol_endpoint_pipeline(owner_of(endpoint)),
				      strlen(ol_endpoint_pipeline(owner_of(endpoint))) + 1);
	case FI_OPT_ONLOAD_LINGER:
		return ol_option_give(value, length,
				      &(size_t){!owner_of(endpoint)->closes_abruptly},
				      sizeof(size_t));
	case FI_OPT_ONLOAD_TRAFFIC:
		ol_control_enter(endpoint->domain);
		if (endpoint->proto)
			ol_stats_traffic(endpoint->proto->stats, traffic);
		ol_control_leave(endpoint->domain);
		return ol_option_give(value, length, traffic,
				      *length && *length % sizeof(*traffic) == 0
					      ? ol_min(*length, sizeof(traffic))
					      : sizeof(traffic));
	default:
		return -FI_ENOPROTOOPT;
	}
}

static int set_pipeline(struct ol_endpoint *endpoint, const char *value, size_t length)
{
	struct ol_pipeline_config config;
	struct ol_reason reason;

	if (endpoint->scalable)
		return ol_fail(FI_EINVAL, "a context has the pipeline of its scalable endpoint");
	if (endpoint->enabled)
		return ol_fail(FI_EOPBADSTATE, "the pipeline must be set before fi_enable");
	length = strnlen(value, length);
	if (length >= OL_PIPELINE_TEXT_MAX)
		return ol_fail(FI_EINVAL, "a pipeline has at most %d characters",
			       OL_PIPELINE_TEXT_MAX - 1);
	char *text = strndup(value, length);

	if (!text)
		return ol_fail_system(ENOMEM, "set a pipeline");
	const int error = ol_endpoint_check_pipeline(endpoint, text, &config, &reason);

	if (error) {
		free(text);
		return ol_fail(-error, "%s", reason.text);
	}
	free(endpoint->pipeline);
	endpoint->pipeline = text;
	return 0;
}

static int permit_shared_memory(struct ol_endpoint *endpoint, const bool *permitted, size_t length)
{
	const struct ol_settings *settings = &endpoint->domain->proto.settings;

	if (!permitted || length != sizeof(*permitted))
		return ol_fail(FI_EINVAL, "FI_OPT_SHARED_MEMORY_PERMITTED takes a bool");
	if (*permitted || endpoint->options.without_local_link)
		return 0;
	if (endpoint->enabled || endpoint->scalable)
		return ol_fail(FI_EOPBADSTATE, "shared memory must be turned off before fi_enable");
	if (settings->link_count == 1 && ol_settings_allow(settings, OL_LINK_SHM))
		return ol_fail(FI_EINVAL, "FI_ONLOAD_LINKS allows no link but shm");
	endpoint->options.without_local_link = true;
	ol_control_enter(endpoint->domain);
	if (endpoint->proto)
		ol_ep_close_local_link(endpoint->proto);
	ol_control_leave(endpoint->domain);
	return 0;
}

static int set_option(fid_t fid, int level, int option, const void *value, size_t length)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	const bool takes_size = option == FI_OPT_MIN_MULTI_RECV || option == FI_OPT_ONLOAD_LINGER ||
				is_size_option(option);
	size_t size;

	if (has_option(endpoint, level, option) && option == OPTION_SHARED_MEMORY_PERMITTED)
		return permit_shared_memory(endpoint, value, length);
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
		for (size_t i = 0; i < endpoint->rx_context_count; i++)
			endpoint->rx_contexts[i]->rx.queue->min_multi_recv = size;
		ol_control_leave(endpoint->domain);
	} else if (option == FI_OPT_ONLOAD_LINGER) {
		owner_of(endpoint)->closes_abruptly = !size;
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
