#include "util/onload-monitor/http.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <sodium.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config.h"
#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/metrics.h"

/* The library refuses a request whose line and headers do not fit in this. */
#define REQUEST_MEMORY (16 * OL_KIB)
#define CONNECTIONS_MAX 128U
#define CONNECTIONS_PER_ADDRESS 64U
#define IDLE_SECONDS 20U
#define THREADS 4U

static const char *const security_headers[][2] = {
	{"Content-Security-Policy",
	 "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
	{"X-Content-Type-Options", "nosniff"},
	{"Referrer-Policy", "no-referrer"},
	{"Cache-Control", "no-store"},
};

static const char *const content_types[][2] = {
	{".html", "text/html; charset=utf-8"},
	{".js", "text/javascript; charset=utf-8"},
	{".css", "text/css"},
	{".svg", "image/svg+xml"},
};

static const char *const libraries[][2] = {{"/lib/d3.js", D3_JS}, {"/lib/chart.js", CHART_JS}};

static enum MHD_Result send_response(struct MHD_Connection *connection, unsigned status,
				     const char *type, struct MHD_Response *response)
{
	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	for (size_t i = 0; i < ol_count_of(security_headers); i++)
		MHD_add_response_header(response, security_headers[i][0], security_headers[i][1]);
	if (status == MHD_HTTP_UNAUTHORIZED)
		MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
	if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
		MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	const enum MHD_Result result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

/* Takes `text`, which is NULL if memory ran out. */
static enum MHD_Result send_text(struct MHD_Connection *connection, unsigned status,
				 const char *type, char *text)
{
	return send_response(
		connection, status, type,
		text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE)
		     : NULL);
}

static enum MHD_Result send_error(struct request *request, unsigned status, const char *reason)
{
	json_t *body = refuse(request, status, reason);

	json_object_set_new(body, "version", json_integer(API_VERSION));
	char *text = json_dumps(body, JSON_COMPACT);
	json_decref(body);
	return send_text(request->connection, status, "application/json", text);
}

static enum MHD_Result send_metrics(struct request *request)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return MHD_NO;
	pthread_mutex_lock(&request->monitor->lock);
	metrics_write(out, request->monitor, &request->viewer);
	pthread_mutex_unlock(&request->monitor->lock);
	fclose(out);
	return send_text(request->connection, MHD_HTTP_OK,
			 "text/plain; version=0.0.4; charset=utf-8", text);
}

/* The page's folder is flat, so a name that has a slash or two dots is none of its files. */
static int open_page_file(const char *url)
{
	char path[PATH_MAX];

	for (size_t i = 0; i < ol_count_of(libraries); i++)
		if (!strcmp(url, libraries[i][0]))
			return open(libraries[i][1], O_RDONLY | O_CLOEXEC);
	if (url[0] != '/' ||
	    url + 1 + strspn(url + 1, "abcdefghijklmnopqrstuvwxyz-") != strrchr(url, '.'))
		return -1;
	snprintf(path, sizeof(path), "%s%s", WEB_FOLDER, url);
	return open(path, O_RDONLY | O_CLOEXEC);
}

static enum MHD_Result send_file(struct request *request, const char *url)
{
	const char *suffix = strrchr(url, '.');
	struct stat status;

	for (size_t i = 0; suffix && i < ol_count_of(content_types); i++) {
		const int fd = strcmp(suffix, content_types[i][0]) ? -1 : open_page_file(url);

		if (fd >= 0 && !fstat(fd, &status))
			return send_response(
				request->connection, MHD_HTTP_OK, content_types[i][1],
				MHD_create_response_from_fd((size_t)status.st_size, fd));
		if (fd >= 0)
			close(fd);
	}
	return send_error(request, MHD_HTTP_NOT_FOUND, "there is no such file");
}

static const char *header(const struct request *request, const char *name)
{
	const char *value = MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);

	return value ? value : "";
}

static bool has_token(const struct request *request, const char *token)
{
	static const char scheme[] = "Bearer ";
	const char *given = header(request, MHD_HTTP_HEADER_AUTHORIZATION);

	return !strncasecmp(given, scheme, strlen(scheme)) &&
	       strlen(given) == strlen(scheme) + strlen(token) &&
	       !sodium_memcmp(given + strlen(scheme), token, strlen(token));
}

/* Without a token, a site that points its own name at 127.0.0.1 could read us from a browser. */
static bool names_loopback(const struct request *request)
{
	const char *host = header(request, MHD_HTTP_HEADER_HOST);
	char name[INET_ADDRSTRLEN + 1];
	struct in_addr address;

	if (!*host || !strncmp(host, "[::1]", 5))
		return true;
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(host, ":"), host);
	return !strcasecmp(name, "localhost") || (inet_pton(AF_INET, name, &address) == 1 &&
						  ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static enum MHD_Result answer(void *monitor, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *body,
			      size_t *body_size, void **state)
{
	static const char api[] = "/api/v1/";
	struct request request = {.monitor = monitor, .connection = connection};
	const char *token = request.monitor->options.token;
	const bool is_api = !strncmp(url, api, strlen(api));

	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return send_error(&request, MHD_HTTP_METHOD_NOT_ALLOWED, "only GET is served");
	if (strtoull(header(&request, MHD_HTTP_HEADER_CONTENT_LENGTH), NULL, 10) ||
	    *header(&request, MHD_HTTP_HEADER_TRANSFER_ENCODING))
		return send_error(&request, MHD_HTTP_CONTENT_TOO_LARGE, "a request takes no body");
	/* The library closes a connection that is answered in the first call. */
	if (!*state) {
		*state = monitor;
		return MHD_YES;
	}
	/* The page's files hold no data, and are what asks the user for the token. */
	if (!is_api && strcmp(url, "/metrics") != 0)
		return send_file(&request, strcmp(url, "/") ? url : "/index.html");
	if (*token && !has_token(&request, token))
		return send_error(&request, MHD_HTTP_UNAUTHORIZED,
				  "send the header Authorization: Bearer TOKEN");
	if (!*token && !names_loopback(&request))
		return send_error(
			&request, MHD_HTTP_FORBIDDEN,
			"without a token, the URL must name localhost or a loopback address");
	request.viewer.sees_all = *token;
	if (!*token &&
	    !viewer_identify(&request.viewer,
			     MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
				     ->connect_fd))
		return send_error(&request, MHD_HTTP_FORBIDDEN,
				  "the kernel does not say whose connection this is; load the "
				  "module tcp_diag, or start the monitor with --token-file");
	if (!is_api)
		return send_metrics(&request);
	char *text = api_answer(&request, url + strlen(api));
	return send_text(connection, request.status, "application/json", text);
}

static const char *url_of(const struct sockaddr_storage *address, char *url, size_t size)
{
	const bool six = address->ss_family == AF_INET6;
	char host[INET6_ADDRSTRLEN] = "";
	char port[8] = "";

	getnameinfo((const struct sockaddr *)address, sizeof(*address), host, sizeof(host), port,
		    sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);
	snprintf(url, size, "http://%s%s%s:%s/", six ? "[" : "", host, six ? "]" : "", port);
	return url;
}

int http_listen(const struct options *options)
{
	const int listener =
		socket(options->listen.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	char url[96];

	url_of(&options->listen, url, sizeof(url));
	if (listener < 0 ||
	    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
	    bind(listener, (const struct sockaddr *)&options->listen, sizeof(options->listen)) ||
	    listen(listener, SOMAXCONN))
		err(EXIT_FAILURE, "cannot serve %s (--listen chooses another address)", url);
	return listener;
}

struct MHD_Daemon *http_start(struct monitor *monitor, int listener)
{
	struct sockaddr_storage address = {0};
	socklen_t size = sizeof(address);
	char url[96];

	getsockname(listener, (struct sockaddr *)&address, &size);
	struct MHD_Daemon *server = MHD_start_daemon(
		MHD_USE_EPOLL_INTERNAL_THREAD, 0, NULL, NULL, answer, monitor,
		MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_THREAD_POOL_SIZE, THREADS,
		MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
		CONNECTIONS_PER_ADDRESS, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, REQUEST_MEMORY, MHD_OPTION_END);
	if (!server)
		errx(EXIT_FAILURE, "cannot start the HTTP server");
	if (access(WEB_FOLDER "/index.html", R_OK))
		warnx("the page is not in " WEB_FOLDER "; run make install");
	for (size_t i = 0; i < ol_count_of(libraries); i++)
		if (access(libraries[i][1], R_OK))
			warnx("the page needs %s; install node-d3 and libjs-chart.js",
			      libraries[i][1]);
	printf("onload-monitor: serving %s\n", url_of(&address, url, sizeof(url)));
	fflush(stdout);
	return server;
}

void http_stop(struct MHD_Daemon *server)
{
	MHD_stop_daemon(server);
}
