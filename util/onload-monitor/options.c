#include "util/onload-monitor/options.h"

#include <err.h>
#include <getopt.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/parse.h"
#include "config.h"

#define EXIT_USAGE 2
#define TOKEN_MIN 16
#define SECRET_MAX (2 * TOKEN_MAX)

static const char usage[] =
	"Usage: onload-monitor [OPTION]...\n"
	"Serves a page, a JSON API and Prometheus metrics about jobs and the fabric.\n\n"
	"  --listen ADDRESS:PORT     default: 127.0.0.1:9746; beyond loopback a token is needed\n"
	"  --token-file FILE         holds the token that clients must present\n"
	"  --history FILE            default: ~/.local/state/onload-monitor/HOST.sqlite\n"
	"  --history-size SIZE       default: 256MiB\n"
	"  --interval TIME           between samples of jobs and local ports (default: 2s)\n"
	"  --no-sweep                leave the InfiniBand subnet to another monitor\n"
	"  --sweep-interval TIME     between sweeps of its counters (default: 10s)\n"
	"  --discover-interval TIME  between readings of its topology and routes (default: 60s)\n"
	"  --device NAME[:PORT]      the port to sweep from (default: the first active one)\n"
	"  --m-key-file FILE         holds the M_Key of a subnet that protects reading\n"
	"  --forget-fabric           forget the cables and lanes that went missing earlier\n"
	"  --ipoib                   IP traffic crosses the subnet too\n"
	"  --sysfs FOLDER            default: /sys\n"
	"  --prometheus URL          read the whole cluster's jobs from this server\n"
	"  --error-threshold N       link errors that raise an alert (default: 1)\n"
	"  --wait-threshold N        transmit-wait ticks a second that do (default: 10000000)\n"
	"  --stall-threshold TIME    a rank's wait without traffic that does (default: 60s)\n"
	"  --help, --version\n";

static const struct option known[] = {
	{"listen", required_argument, NULL, 'l'},
	{"token-file", required_argument, NULL, 't'},
	{"history", required_argument, NULL, 'H'},
	{"history-size", required_argument, NULL, 'Z'},
	{"interval", required_argument, NULL, 'i'},
	{"no-sweep", no_argument, NULL, 'n'},
	{"sweep-interval", required_argument, NULL, 's'},
	{"discover-interval", required_argument, NULL, 'd'},
	{"device", required_argument, NULL, 'D'},
	{"m-key-file", required_argument, NULL, 'm'},
	{"forget-fabric", no_argument, NULL, 'F'},
	{"ipoib", no_argument, NULL, 'I'},
	{"sysfs", required_argument, NULL, 'y'},
	{"prometheus", required_argument, NULL, 'p'},
	{"error-threshold", required_argument, NULL, 'E'},
	{"wait-threshold", required_argument, NULL, 'W'},
	{"stall-threshold", required_argument, NULL, 'S'},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, 'V'},
	{0},
};

static double parse_time(const char *option, const char *text)
{
	uint64_t time;

	if (!ol_parse_duration(text, &time) || time < 50 * OL_MS || time > 86400 * OL_SECOND)
		errx(EXIT_USAGE, "--%s must be a time from 50ms to a day, not '%s'", option, text);
	return (double)time / OL_SECOND;
}

static uint64_t parse_count(const char *option, const char *text, uint64_t max)
{
	uint64_t count;

	if (!ol_parse_number(text, max, &count) || !count)
		errx(EXIT_USAGE, "--%s needs a positive whole number, not '%s'", option, text);
	return count;
}

static void parse_listen(struct sockaddr_storage *address, const char *text)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	const char *colon = strrchr(text, ':');
	struct addrinfo *found;
	char host[NI_MAXHOST];
	uint64_t port;

	if (!colon || colon == text || !ol_parse_number(colon + 1, UINT16_MAX, &port))
		errx(EXIT_USAGE, "--listen needs ADDRESS:PORT, such as 0.0.0.0:9746, not '%s'",
		     text);
	const int brackets = text[0] == '[' && colon[-1] == ']';
	snprintf(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
	const int error = getaddrinfo(host, colon + 1, &hints, &found);
	if (error)
		errx(EXIT_USAGE, "--listen %s: %s", text, gai_strerror(error));
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
}

static bool is_loopback(const struct sockaddr_storage *address)
{
	if (address->ss_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
	return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
	       IN_LOOPBACKNET;
}

/* From a file, since any user can read a command line. */
static const char *read_secret(const char *option, const char *path, char text[SECRET_MAX])
{
	FILE *file = fopen(path, "re");

	if (!file)
		err(EXIT_USAGE, "--%s %s", option, path);
	text[fread(text, 1, SECRET_MAX - 1, file)] = '\0';
	fclose(file);
	return ol_trim(text);
}

static uint64_t read_m_key(const char *path)
{
	char text[SECRET_MAX];
	uint64_t key;

	if (!ol_parse_number(read_secret("m-key-file", path, text), UINT64_MAX, &key))
		errx(EXIT_USAGE, "%s must hold one number of 64 bits, such as 0x1234abcd", path);
	return key;
}

static void read_token(char token[TOKEN_MAX + 1], const char *path)
{
	char text[SECRET_MAX];
	const char *trimmed = read_secret("token-file", path, text);
	size_t length = 0;

	while (trimmed[length] > ' ' && trimmed[length] <= '~')
		length++;
	if (trimmed[length] || length < TOKEN_MIN || length > TOKEN_MAX)
		errx(EXIT_USAGE, "%s must hold one word of %d to %d ASCII characters", path,
		     TOKEN_MIN, TOKEN_MAX);
	memcpy(token, trimmed, length + 1);
}

static void parse_device(struct options *options, char *text)
{
	options->device = strsep(&text, ":");
	options->device_port = text ? (int)parse_count("device's port", text, UINT8_MAX) : 0;
}

static void parse_one(struct options *options, int letter, const char *name)
{
	switch (letter) {
	case 'l':
		parse_listen(&options->listen, optarg);
		break;
	case 't':
		read_token(options->token, optarg);
		break;
	case 'H':
		options->history = optarg;
		break;
	case 'Z':
		if (!ol_parse_size(optarg, &options->history_bytes) ||
		    options->history_bytes < 128 * OL_KIB)
			errx(EXIT_USAGE, "--%s must be at least 128KiB, not '%s'", name, optarg);
		break;
	case 'i':
		options->interval = parse_time(name, optarg);
		break;
	case 'n':
		options->sweep = false;
		break;
	case 's':
		options->sweep_interval = parse_time(name, optarg);
		break;
	case 'd':
		options->discover_interval = parse_time(name, optarg);
		break;
	case 'D':
		parse_device(options, optarg);
		break;
	case 'm':
		options->m_key = read_m_key(optarg);
		break;
	case 'F':
		options->forget_fabric = true;
		break;
	case 'I':
		options->ipoib = true;
		break;
	case 'y':
		options->sysfs = optarg;
		break;
	case 'p':
		if (strncmp(optarg, "http://", 7) != 0 && strncmp(optarg, "https://", 8) != 0)
			errx(EXIT_USAGE, "--%s needs a URL that starts with http:// or https://",
			     name);
		options->prometheus = optarg;
		break;
	case 'E':
		options->error_threshold = parse_count(name, optarg, UINT64_MAX);
		break;
	case 'W':
		options->wait_threshold = parse_count(name, optarg, UINT64_MAX);
		break;
	case 'S':
		options->stall_threshold = parse_time(name, optarg);
		break;
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	case 'V':
		puts("onload-monitor " PACKAGE_VERSION);
		exit(EXIT_SUCCESS);
	default:
		errx(EXIT_USAGE, "see onload-monitor --help");
	}
}

void options_parse(struct options *options, int argc, char **argv)
{
	*options = (struct options){
		.history_bytes = 256 * OL_MIB,
		.interval = 2,
		.sweep = true,
		.sweep_interval = 10,
		.discover_interval = 60,
		.sysfs = "/sys",
		.error_threshold = 1,
		.wait_threshold = 10000000,
		.stall_threshold = 60,
	};
	parse_listen(&options->listen, "127.0.0.1:9746");
	for (int letter, index = 0; (letter = getopt_long(argc, argv, "h", known, &index)) != -1;)
		parse_one(options, letter, known[index].name);
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument '%s'; see onload-monitor --help",
		     argv[optind]);
	if (!is_loopback(&options->listen) && !*options->token)
		errx(EXIT_USAGE, "listening beyond loopback needs --token-file; to make one: "
				 "(umask 077; head -c 24 /dev/urandom | base64 > token)");
}
