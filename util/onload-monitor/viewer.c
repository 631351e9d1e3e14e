#include "util/onload-monitor/viewer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

static void copy_end(const union address *address, __be16 *port, __be32 ip[4])
{
	if (address->any.sa_family == AF_INET6) {
		*port = address->in6.sin6_port;
		memcpy(ip, &address->in6.sin6_addr, sizeof(address->in6.sin6_addr));
	} else {
		*port = address->in.sin_port;
		ip[0] = address->in.sin_addr.s_addr;
	}
}

static bool find_socket(const union address *from, const union address *to,
			struct inet_diag_msg *found)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} question = {
		.header = {.nlmsg_len = sizeof(question),
			   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
			   .nlmsg_flags = NLM_F_REQUEST},
		.body = {.sdiag_family = (uint8_t)from->any.sa_family,
			 .sdiag_protocol = IPPROTO_TCP,
			 .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
	};
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg body;
	} answer = {0};
	const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	if (kernel < 0)
		return false;
	copy_end(from, &question.body.id.idiag_sport, question.body.id.idiag_src);
	copy_end(to, &question.body.id.idiag_dport, question.body.id.idiag_dst);
	const bool answered = send(kernel, &question, sizeof(question), 0) == sizeof(question) &&
			      recv(kernel, &answer, sizeof(answer), MSG_DONTWAIT) == sizeof(answer);
	close(kernel);
	*found = answer.body;
	return answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

bool viewer_identify(struct viewer *viewer, int connection)
{
	union address near = {0};
	union address far = {0};
	struct inet_diag_msg client;

	if (getsockname(connection, &near.any, &(socklen_t){sizeof(near)}) ||
	    getpeername(connection, &far.any, &(socklen_t){sizeof(far)}) ||
	    !find_socket(&far, &near, &client))
		return false;
	/*
	 * A closed socket is reported as root's, and for a missing one the kernel offers a
	 * listener.
	 */
	if (!client.idiag_inode || client.idiag_state == TCP_LISTEN)
		return false;
	viewer->sees_all = !client.idiag_uid;
	viewer->runs_monitor = client.idiag_uid == geteuid();
	name_user(viewer->user, client.idiag_uid);
	return true;
}

bool viewer_sees(const struct viewer *viewer, const char *user)
{
	return viewer->sees_all || !strcmp(viewer->user, user);
}

bool viewer_sees_key(const struct viewer *viewer, const char *key)
{
	const size_t length = strlen(viewer->user);

	return viewer->sees_all || (!strncmp(key, viewer->user, length) && key[length] == '/');
}

void viewer_add_alert(const struct viewer *viewer, json_t *alerts, json_t *alert)
{
	size_t index;
	json_t *job;

	if (json_object_get(alert, "user") && !viewer_sees(viewer, json_text(alert, "user")))
		return;
	json_t *shown = json_copy(alert);
	json_t *jobs = json_array();
	json_array_foreach(json_object_get(alert, "jobs"), index, job)
		if (viewer_sees(viewer, json_text(job, "user")))
			json_array_append(jobs, job);
	json_object_set_new(shown, "jobs", jobs);
	json_array_append_new(alerts, shown);
}
