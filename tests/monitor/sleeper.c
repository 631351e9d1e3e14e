/* sleeper MILLISECONDS: blocks for a message that never comes (-1: for ever), then sleeps. */
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *endpoint;
	struct fi_cq_entry entry;

	hints->caps = FI_TAGGED;
	hints->fabric_attr->prov_name = strdup("onload");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
	    fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
	    fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL) ||
	    fi_cq_open(domain, &queue, &cq, NULL) || fi_endpoint(domain, info, &endpoint, NULL) ||
	    fi_ep_bind(endpoint, &av->fid, 0) ||
	    fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(endpoint) ||
	    fi_trecv(endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, 99, 0, NULL))
		return EXIT_FAILURE;
	fi_cq_sread(cq, &entry, 1, NULL, (int)strtol(argv[1], NULL, 10));
	return pause();
}
