/* Who may connect, and who may use memory, when there is no job key. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/wire.h"
#include "tests/field/field.h"

static struct ol_name name_of(const struct peer *peer)
{
	struct ol_name name;

	OK(fi_getname(&peer->ep->fid, &name, &(size_t){sizeof(name)}));
	return name;
}

/* As a packet or the published counters show it. */
static struct ol_name public_name_of(const struct peer *peer)
{
	struct ol_name name = name_of(peer);
	char text[OL_NAME_TEXT_MAX];

	fi_av_straddr(peer->av, &name, text, &(size_t){sizeof(text)});
	name.incarnation = strtoull(strchr(text + strlen("onload://"), '/') + 1, NULL, 16);
	name.flags &= ~OL_NAME_SECRET;
	memset(name.secret_end, 0, sizeof(name.secret_end));
	return name;
}

static void assert_kept_out(struct peer *stranger, const void *name, struct peer *owner, int error)
{
	const struct region region = expose(owner, SMALL);

	POST(fi_write(stranger->ep, patterned(SMALL, 1), SMALL, NULL,
		      insert_name(stranger->av, name), region.address, region.key, SENT));
	FAILED(stranger, SENT, error);
	assert_blank(region.data, SMALL);
}

TEST(a_port_number_is_not_enough, ALONE | NOT_SHM)
{
	PAIR(owner, friend);
	const struct sockaddr_in address = {
		AF_INET, htons(name_of(owner).port), {*(const in_addr_t *)&name_of(owner).ip[12]}};

	HERE(assert_kept_out(PEER(.addr_format = FI_SOCKADDR_IN), &address, owner,
			     FI_ECONNREFUSED));
	ARRIVE(friend, owner);
}

TEST(nor_is_all_that_the_wire_shows, ALONE)
{
	PAIR(owner, friend);
	const struct ol_name name = public_name_of(owner);

	HERE(assert_kept_out(PEER(), &name, owner, FI_EKEYREJECTED));
	ARRIVE(friend, owner);
}

TEST(the_secret_is_in_no_packet, ALONE | UDP_ONLY)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	const int fd = socket(AF_INET, SOCK_DGRAM, 0);
	char packet[OL_CM_MSG_MAX + 64];

	PAIR(a, b);
	const struct ol_name own = name_of(a);
	struct ol_name other = name_of(PEER());

	OK(bind(fd, (void *)&address, sizeof(address)));
	OK(getsockname(fd, (void *)&address, &(socklen_t){sizeof(address)}));
	other.port = ntohs(address.sin_port);
	POST(try_send(a->ep, insert_name(a->av, &other), MESSAGE(.tag = 0)));
	UNTIL(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 1) == 1);
	const size_t length = (size_t)recv(fd, packet, sizeof(packet), 0);

	assert_non_null(memmem(packet, length, "onld", 4));
	assert_null(memmem(packet, length, &own.incarnation, sizeof(own.incarnation)));
	assert_null(memmem(packet, length, &other.incarnation, sizeof(other.incarnation)));
	close(fd);
	FAILED(a, SENT, FI_ECONNREFUSED);
	ARRIVE(a, b);
}

static void assert_accesses_give(struct peer *client, struct peer *server, int error)
{
	const struct region region = expose(server, LARGE);

	FOR_EACH(size, path_sizes)
	{
		WRITE(client, server, &region, 0, patterned(*size, 1), *size);
		HERE(outcome_of(client, SENT, error));
		READ(client, server, &region, 0, blank(*size), *size);
		HERE(outcome_of(client, SENT, error));
	}
	ADD(client, server, NULL, &region, 0, patterned(8, 1), 8);
	HERE(outcome_of(client, SENT, error));
	if (error)
		assert_blank(region.data, LARGE);
}

TEST(a_server_gives_an_unknown_client_only_messages, ALONE | KEYS)
{
	struct peer *server = PEER(.addr_format = FI_SOCKADDR_IN);
	struct peer *client = PEER(.addr_format = FI_SOCKADDR_IN);

	FOR_EACH(size, path_sizes)
	HERE(exchange(client, server, *size));
	HERE(assert_accesses_give(client, server, FI_EACCES));

	address_of(server, client);
	HERE(assert_accesses_give(client, server, 0));
	HERE(exchange(server, client, LARGE));
	while (configuration.link == FI_ONLOAD_LINK_RC && !configuration.caller_keys &&
	       !traffic(client->ep, FI_ONLOAD_LINK_RC).rdma_operations)
		HERE(assert_accesses_give(client, server, 0));
}

TEST(a_job_key_makes_it_known, ALONE)
{
	setenv("FI_ONLOAD_JOB_KEY", "shared", 1);
	struct peer *server = PEER(.addr_format = FI_SOCKADDR_IN);

	HERE(assert_accesses_give(PEER(.addr_format = FI_SOCKADDR_IN), server, 0));
}

TEST(provider_keys_follow_no_pattern, ALONE | SILENT)
{
	struct peer *peer = PEER(.state = NO_ENDPOINT);
	struct fid_domain *domain;
	uint64_t varying = 0;
	uint64_t first = 0;

	peer->info->domain_attr->mr_mode = PROVIDER_KEYS;
	OK(fi_domain(peer->fabric, peer->info, &domain, NULL));
	for (int i = 0; i < 64; i++) {
		struct fid_mr *mr;

		OK(fi_mr_reg(domain, blank(SMALL), SMALL, REMOTE_ACCESS, 0, 0, 0, &mr, NULL));
		first = i ? first : fi_mr_key(mr);
		varying |= first ^ fi_mr_key(mr);
		OK(fi_close(&mr->fid));
	}
	/* The upper half may be the adapter's. */
	assert_int_equal((uint32_t)varying, UINT32_MAX);
	OK(fi_close(&domain->fid));
}

/* Binds the name of the shm socket of the server at 127.0.0.1 and this port. */
static int take_socket_name(uint16_t port)
{
	static const char start[] = "\0onload/\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\1";
	struct sockaddr_un address = {AF_UNIX};
	const char *end = mempcpy(mempcpy(address.sun_path, start, sizeof(start) - 1), &port, 2);
	const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	OK(bind(fd, (void *)&address, (socklen_t)(end - (char *)&address)));
	return fd;
}

static void linger(struct peer *peer, fi_addr_t parent, size_t milliseconds)
{
	idle((unsigned)milliseconds);
}

TEST(shared_memory_never_goes_to_the_heir_of_a_socket_name, ALONE | CALLER | NOT_VERBS | NOT_IP)
{
	struct remote b = REMOTE(AT("7141"));
	struct peer *a = PEER(AT("7140"));
	char control[256];

	/* The challenge comes while `a` is away, and is read only after the change of owners. */
	introduce_remote(a, &b);
	POST(try_send(a->ep, b.address, MESSAGE(.tag = 0)));
	a->away = true;
	ORDER(&b, linger, 50);
	kill_remote(&b);
	const int heir = take_socket_name(7141);

	a->away = false;
	idle(300);
	for (struct msghdr message;
	     message = (struct msghdr){.msg_control = control, .msg_controllen = sizeof(control)},
	     recvmsg(heir, &message, 0) >= 0;)
		assert_int_equal(message.msg_controllen, 0);
	FAILED(a, SENT, FI_ECONNRESET);
	close(heir);
	HERE(exchange(a, PEER(AT("7142")), SMALL));
}
