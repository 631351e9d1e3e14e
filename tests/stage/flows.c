/*
 * flows FROM TO SECONDS: two pairs of endpoints stream from one network namespace to another, both
 * given as paths. The second flow joins a second late. Another second later, the bytes that arrive
 * are counted for SECONDS; each flow's rate is printed in Mbit/s.
 */
#include <fcntl.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

#define FLOWS 2
#define MESSAGE_BYTES (64 * 1024)
#define MESSAGES_POSTED 32

struct flow {
	struct fid_ep *endpoint;
	struct fid_cq *queue;
	fi_addr_t peer;
	unsigned posted;
	uint64_t counted;
};

#define MUST(call) must((call), #call)

static void must(long result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "flows: %s failed with %ld\n", call, result);
		exit(1);
	}
}

/* Each has a domain of its own, as it would in a process of its own. */
static void open_flow(struct flow *flow, int control)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;
	struct fid_av *av;
	char name[128] = "";
	size_t length = sizeof(name);

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("onload");
	MUST(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	MUST(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &flow->queue,
			NULL));
	MUST(fi_endpoint(domain, info, &flow->endpoint, NULL));
	MUST(fi_ep_bind(flow->endpoint, &av->fid, 0));
	MUST(fi_ep_bind(flow->endpoint, &flow->queue->fid, FI_SEND | FI_RECV));
	MUST(fi_enable(flow->endpoint));
	MUST(fi_getname(&flow->endpoint->fid, name, &length));
	MUST(write(control, name, sizeof(name)));
	MUST(read(control, name, sizeof(name)) - 1);
	MUST(fi_av_insert(av, name, 1, &flow->peer, 0, NULL) - 1);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* Posts one more message if it can, and returns the bytes that have completed. */
static uint64_t advance(struct flow *flow, bool sends)
{
	static char buffer[MESSAGE_BYTES];
	struct fi_cq_entry entry;
	ssize_t result = -FI_EAGAIN;

	if (flow->posted < MESSAGES_POSTED)
		result = sends ? fi_send(flow->endpoint, buffer, sizeof(buffer), NULL, flow->peer,
					 flow)
			       : fi_recv(flow->endpoint, buffer, sizeof(buffer), NULL,
					 FI_ADDR_UNSPEC, flow);
	if (result != -FI_EAGAIN) {
		must(result, "a post");
		flow->posted++;
	}
	result = fi_cq_read(flow->queue, &entry, 1);
	if (result == -FI_EAGAIN)
		return 0;
	must(result, "a completion");
	flow->posted--;
	return MESSAGE_BYTES;
}

int main(int argc, char **argv)
{
	const long seconds = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	struct flow flows[FLOWS] = {0};
	int control[2];

	if (seconds < 1) {
		fprintf(stderr, "usage: flows FROM-NAMESPACE TO-NAMESPACE SECONDS\n");
		return 2;
	}
	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, control));
	const pid_t sender = fork();
	const bool sends = !sender;
	MUST(sender);
	if (sends)
		MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
	close(control[!sends]);
	MUST(setns(open(argv[sends ? 1 : 2], O_RDONLY), CLONE_NEWNET));
	for (unsigned i = 0; i < FLOWS; i++)
		open_flow(&flows[i], control[sends]);

	const uint64_t start = ol_now();
	for (uint64_t second = 0; sends || second < FLOWS + (uint64_t)seconds;
	     second = (ol_now() - start) / OL_SECOND) {
		for (unsigned i = 0; i < FLOWS && i <= second; i++) {
			const uint64_t bytes = advance(&flows[i], sends);

			flows[i].counted += second >= FLOWS ? bytes : 0;
		}
	}
	kill(sender, SIGKILL);
	waitpid(sender, NULL, 0);
	for (unsigned i = 0; i < FLOWS; i++)
		printf("%.1f%c", 8e-6 * flows[i].counted / seconds, i + 1 < FLOWS ? ' ' : '\n');
	return 0;
}
