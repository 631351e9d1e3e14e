/* A passive endpoint belongs to no domain of the application's, so it has one to itself. */
#include "api/passive.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "api/address.h"
#include "api/endpoint.h"
#include "api/info.h"
#include "api/unsupported.h"
#include "proto/open.h"

#define BACKLOG 256

struct request {
	struct fid handle;
	struct ol_list node;
	struct ol_connect_request request;
	bool taken;
};

struct passive {
	struct fid_pep fid;
	struct ol_list node; /* in `passives` */
	struct fi_info *info;
	/* The running libfabric's. A baton's holder must not wait for the loader's lock. */
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	struct ol_domain *domain;
	struct ol_ep_options options;
	struct ol_proto_ep *proto; /* NULL until it needs its address */
	struct ol_eq *eq;
	/* The rest is under the domain's baton. */
	struct ol_listener listener;
	struct ol_list requests;
	size_t request_count;
	size_t backlog;
};

static pthread_mutex_t passives_mutex = PTHREAD_MUTEX_INITIALIZER; /* taken before any baton */
static struct ol_list passives = {&passives, &passives};

static struct passive *passive_of(struct fid *fid)
{
	return ol_container_of(fid, struct passive, fid.fid);
}

int ol_check_connect_data(const void *bytes, size_t length)
{
	if (length > OL_CONNECT_DATA_MAX || (length && !bytes))
		return ol_fail(
			FI_EINVAL,
			"a connection's data is NULL, or longer than FI_OPT_CM_DATA_SIZE, %d",
			OL_CONNECT_DATA_MAX);
	return 0;
}

static bool replace_address(void **address, size_t *length, const struct ol_name *name)
{
	free(*address);
	*address = calloc(1, sizeof(union ol_sockaddr));
	*length = *address ? ol_name_to_sockaddr(name, *address) : 0;
	return *address;
}

static bool queue_request(struct ol_listener *listener, const struct ol_connect_request *arrived,
			  struct ol_connect_data data)
{
	static struct fi_ops handle_ops =
		OL_FID_OPS(OL_UNSUPPORTED, OL_UNSUPPORTED, OL_UNSUPPORTED);
	struct passive *passive = ol_container_of(listener, struct passive, listener);
	struct request *request =
		passive->request_count < passive->backlog ? malloc(sizeof(*request)) : NULL;
	struct fi_info *info = request ? passive->dupinfo(passive->info) : NULL;

	if (info) {
		*request = (struct request){.handle = {FI_CLASS_CONNREQ, NULL, &handle_ops},
					    .request = *arrived};
		info->handle = &request->handle;
	}
	if (!info ||
	    !replace_address(&info->src_addr, &info->src_addrlen, &passive->proto->host.name) ||
	    !replace_address(&info->dest_addr, &info->dest_addrlen, &arrived->client) ||
	    !ol_eq_post_cm(passive->eq, FI_CONNREQ, &passive->fid.fid, info, data)) {
		passive->freeinfo(info);
		free(request);
		return false;
	}
	ol_list_append(&passive->requests, &request->node);
	passive->request_count++;
	return true;
}

/* With the baton, as is the next. */
static struct request *find_request(struct passive *passive, const struct fid *handle)
{
	ol_list_for_each(node, &passive->requests)
		if (&ol_container_of(node, struct request, node)->handle == handle)
			return ol_container_of(node, struct request, node);
	return NULL;
}

static void drop_request(struct passive *passive, struct request *request)
{
	ol_list_unlink(&request->node);
	passive->request_count--;
	free(request);
}

static int open_proto_ep(struct passive *passive)
{
	return passive->proto
		       ? 0
		       : ol_proto_ep_new(passive->domain, &passive->options, &passive->proto);
}

static void close_proto_ep(struct passive *passive)
{
	if (passive->proto)
		ol_proto_ep_free(passive->domain, passive->proto);
	passive->proto = NULL;
}

static bool listens(const struct passive *passive)
{
	return passive->proto && passive->proto->connected.listener;
}

static int give_up_address(struct passive *passive, struct ol_passive_bequest *bequest)
{
	if (listens(passive))
		return ol_fail(FI_EOPBADSTATE, "a passive endpoint that listens keeps its address");
	if (passive->proto)
		bequest->name = passive->proto->host.name;
	else
		ol_name_from_sockaddr(&bequest->name, &passive->options.address);
	close_proto_ep(passive);
	return 0;
}

static bool take_request(struct passive *passive, const struct fid *handle,
			 struct ol_passive_bequest *bequest)
{
	ol_control_enter(passive->domain);
	struct request *request = find_request(passive, handle);

	if (request && !request->taken) {
		request->taken = true;
		*bequest = (struct ol_passive_bequest){passive->proto->host.name, true,
						       request->request};
		ol_listener_answer(passive->proto, &request->request, OL_CONNECT_TAKEN, OL_NO_DATA);
	}
	ol_control_leave(passive->domain);
	return bequest->has_request;
}

int ol_passive_take(const struct fid *handle, struct ol_passive_bequest *bequest)
{
	bool found = false;
	int error = 0;

	pthread_mutex_lock(&passives_mutex);
	for (struct ol_list *node = passives.next; node != &passives && !found; node = node->next) {
		struct passive *passive = ol_container_of(node, struct passive, node);

		found = handle == &passive->fid.fid;
		if (found)
			error = give_up_address(passive, bequest);
		else
			found = take_request(passive, handle, bequest);
	}
	pthread_mutex_unlock(&passives_mutex);
	return found ? error
		     : ol_fail(FI_EINVAL, "the fi_info's handle is no passive endpoint, and no "
					  "request that waits for an endpoint");
}

void ol_passive_settle(const struct fid *handle, const struct ol_connect_request *taken,
		       bool accepted)
{
	pthread_mutex_lock(&passives_mutex);
	ol_list_for_each(node, &passives) {
		struct passive *passive = ol_container_of(node, struct passive, node);

		ol_control_enter(passive->domain);
		struct request *request = find_request(passive, handle);

		/* After an fi_reject, another request may have the same handle. */
		if (request && request->request.nonce == taken->nonce) {
			if (!accepted)
				ol_listener_answer(passive->proto, taken, OL_CONNECT_REJECT,
						   OL_NO_DATA);
			drop_request(passive, request);
		}
		ol_control_leave(passive->domain);
	}
	pthread_mutex_unlock(&passives_mutex);
}

static int reject(struct fid_pep *fid, fid_t handle, const void *bytes, size_t length)
{
	struct passive *passive = passive_of(&fid->fid);
	int error = ol_check_connect_data(bytes, length);

	if (error)
		return error;
	ol_control_enter(passive->domain);
	struct request *request = find_request(passive, handle);

	if (request) {
		ol_listener_answer(passive->proto, &request->request, OL_CONNECT_REJECT,
				   (struct ol_connect_data){bytes, length});
		drop_request(passive, request);
	} else {
		error = ol_fail(FI_EINVAL,
				"the handle is no unanswered request of this passive endpoint");
	}
	ol_control_leave(passive->domain);
	return error;
}

static int start_listening(struct passive *passive)
{
	struct ol_pipeline_config config;
	struct ol_reason reason;

	if (!passive->eq)
		return ol_fail(FI_ENOEQ, "a passive endpoint needs an event queue");
	if (listens(passive))
		return 0;
	int error = ol_pipeline_config_make(&config, passive->domain->proto.settings.pipeline,
					    OL_IN_ORDER, OL_IN_ORDER, &reason);

	if (error)
		return ol_fail(-error, "%s", reason.text);
	if ((error = open_proto_ep(passive)))
		return error;
	ol_control_enter(passive->domain);
	error = ol_ep_start(passive->proto, NULL, &config, false);
	passive->proto->connected.listener = error ? NULL : &passive->listener;
	ol_control_leave(passive->domain);
	return error;
}

static int listen_on(struct fid_pep *fid)
{
	struct ol_startup startup;

	ol_startup_begin(&startup);
	return ol_startup_end(&startup, "fi_listen", start_listening(passive_of(&fid->fid)));
}

static int get_name(fid_t fid, void *address, size_t *length)
{
	struct passive *passive = passive_of(fid);
	const int error =
		length ? open_proto_ep(passive) : ol_fail(FI_EINVAL, "fi_getname needs a length");

	if (error)
		return error;
	return ol_address_give(FI_SOCKADDR, &passive->proto->host.name, address, length)
		       ? 0
		       : -FI_ETOOSMALL;
}

static int set_name(fid_t fid, void *address, size_t length)
{
	struct passive *passive = passive_of(fid);
	struct ol_name name;

	if (listens(passive))
		return ol_fail(FI_EOPBADSTATE, "fi_setname must come before fi_listen");
	const int error =
		ol_address_take_own(&passive->domain->proto.settings, address, length, &name);

	if (error)
		return error;
	close_proto_ep(passive);
	ol_name_to_sockaddr(&name, &passive->options.address);
	return open_proto_ep(passive);
}

static int get_option(fid_t fid, int level, int option, void *value, size_t *length)
{
	if (level != FI_OPT_ENDPOINT || option != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return length ? ol_option_give(value, length, &(size_t){OL_CONNECT_DATA_MAX},
				       sizeof(size_t))
		      : ol_fail(FI_EINVAL, "fi_getopt needs a length");
}

static int set_option(fid_t fid, int level, int option, const void *value, size_t length)
{
	return -FI_ENOPROTOOPT;
}

static int bind_passive(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct passive *passive = passive_of(fid);

	if (!other || other->fclass != FI_CLASS_EQ || passive->eq)
		return ol_fail(FI_EINVAL,
			       "a passive endpoint binds one event queue and nothing else");
	const int error = ol_eq_bind(ol_eq(other), passive->domain);

	passive->eq = error ? NULL : ol_eq(other);
	return error;
}

static int control_passive(struct fid *fid, int command, void *argument)
{
	struct passive *passive = passive_of(fid);
	const int *backlog = argument;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!backlog || *backlog < 1 || *backlog > OL_OBJECTS_MAX)
		return ol_fail(FI_EINVAL, "FI_BACKLOG takes an int from 1 to %d", OL_OBJECTS_MAX);
	ol_control_enter(passive->domain);
	passive->backlog = (size_t)*backlog;
	ol_control_leave(passive->domain);
	return 0;
}

/* A client whose request no endpoint has taken sees the session end, which refuses it. */
static int close_passive(struct fid *fid)
{
	struct passive *passive = passive_of(fid);

	pthread_mutex_lock(&passives_mutex);
	ol_list_remove(&passive->node);
	pthread_mutex_unlock(&passives_mutex);
	close_proto_ep(passive);
	if (passive->eq) {
		ol_eq_forget(passive->eq, fid);
		ol_eq_unbind(passive->eq, passive->domain);
	}
	ol_list_for_each_safe(node, &passive->requests)
		free(ol_container_of(node, struct request, node));
	if (passive->domain)
		fi_close(&passive->domain->fid.fid);
	passive->freeinfo(passive->info);
	free(passive);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_passive, bind_passive, control_passive);

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = OL_UNSUPPORTED,
	.getopt = get_option,
	.setopt = set_option,
	.tx_ctx = OL_UNSUPPORTED,
	.rx_ctx = OL_UNSUPPORTED,
	.rx_size_left = OL_UNSUPPORTED,
	.tx_size_left = OL_UNSUPPORTED,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = OL_UNSUPPORTED,
	.connect = OL_UNSUPPORTED,
	.listen = listen_on,
	.accept = OL_UNSUPPORTED,
	.reject = reject,
	.shutdown = OL_UNSUPPORTED,
	.join = OL_UNSUPPORTED,
};

/* The application's threading model does not cover this domain, so it is thread safe. */
static int open_own_domain(struct fid_fabric *fabric, struct passive *passive)
{
	struct fi_domain_attr attr = {.name = passive->info->domain_attr->name,
				      .threading = FI_THREAD_SAFE};
	struct fi_info info = {.addr_format = FI_SOCKADDR, .domain_attr = &attr};
	struct fid_domain *domain;
	const int error = ol_domain_open(fabric, &info, &domain, NULL);

	if (error)
		return error;
	passive->domain = ol_domain(domain);
	return ol_endpoint_find_options(passive->domain, passive->info, &passive->options);
}

int ol_passive_ep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
		       void *context)
{
	if (!opened || !info || !info->domain_attr || !info->ep_attr ||
	    info->ep_attr->type != FI_EP_MSG)
		return ol_fail(
			FI_EINVAL,
			"fi_passive_ep needs an fi_info for FI_EP_MSG, and a place for its result");
	struct passive *passive = malloc(sizeof(*passive));

	if (!passive)
		return ol_fail_system(ENOMEM, "open a passive endpoint");
	*passive = (struct passive){
		.fid = {{FI_CLASS_PEP, context, &fid_ops}, &ep_ops, &cm_ops},
		.dupinfo = OL_RUNNING(fi_dupinfo),
		.freeinfo = OL_RUNNING(fi_freeinfo),
		.listener.queue = queue_request,
		.backlog = BACKLOG,
	};
	ol_list_init(&passive->node);
	ol_list_init(&passive->requests);
	passive->info = passive->dupinfo(info);
	const int error = passive->info ? open_own_domain(fabric, passive)
					: ol_fail_system(ENOMEM, "open a passive endpoint");

	if (error) {
		close_passive(&passive->fid.fid);
		return error;
	}
	pthread_mutex_lock(&passives_mutex);
	ol_list_append(&passives, &passive->node);
	pthread_mutex_unlock(&passives_mutex);
	*opened = &passive->fid;
	return 0;
}
