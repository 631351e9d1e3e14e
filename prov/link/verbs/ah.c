#include "link/verbs/ah.h"

#include <errno.h>

#define FAILURE_LASTS OL_SECOND

void ol_routes_open(struct ol_routes *routes, const struct ol_device *device)
{
	*routes = (struct ol_routes){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static struct ol_route_key key_of(const struct ol_name *peer)
{
	struct ol_route_key key = {.lid = peer->lid};

	memcpy(key.gid, peer->gid, sizeof(key.gid));
	return key;
}

static struct ol_route *look_up(const struct ol_routes *routes, const struct ol_name *peer)
{
	const struct ol_route_key key = key_of(peer);
	struct ol_route *route;

	HASH_FIND(hh, routes->table, &key, sizeof(key), route);
	return route;
}

int ol_routes_find(struct ol_routes *routes, const struct ol_name *peer, struct ibv_ah **handle)
{
	int error = -FI_ENOENT;

	pthread_mutex_lock(&routes->lock);
	const struct ol_route *route = look_up(routes, peer);
	if (route && route->handle) {
		*handle = route->handle;
		error = 0;
	} else if (route && route->failed_at && ol_now() - route->failed_at < FAILURE_LASTS) {
		error = -FI_EHOSTUNREACH;
	}
	pthread_mutex_unlock(&routes->lock);
	return error;
}

static struct ol_route *add(struct ol_routes *routes, const struct ol_name *peer)
{
	struct ol_route *route = calloc(1, sizeof(*route));

	if (!route)
		return NULL;
	route->key = key_of(peer);
	HASH_ADD(hh, routes->table, key, sizeof(route->key), route);
	if (!ol_hash_added(route)) {
		free(route);
		return NULL;
	}
	routes->idle++;
	return route;
}

static void resolve(struct ol_routes *routes, struct ol_route *route, const struct ol_name *peer)
{
	struct ibv_ah_attr path = ol_hca_port_path(&routes->device->port, peer);
	struct ibv_ah *handle = ibv_create_ah(routes->device->pd, &path);
	const int error = errno;
	char text[OL_NAME_TEXT_MAX];

	if (!handle)
		ol_warn("%s has no path to %s: %s; FI_ONLOAD_DEVICE selects another port or GID",
			routes->device->port.device, ol_name_text(peer, text), strerror(error));
	pthread_mutex_lock(&routes->lock);
	route->handle = handle;
	route->failed_at = handle ? 0 : ol_now();
	pthread_mutex_unlock(&routes->lock);
}

struct ol_route *ol_routes_get(struct ol_routes *routes, const struct ol_name *peer)
{
	pthread_mutex_lock(&routes->lock);
	struct ol_route *route = look_up(routes, peer);
	if (!route)
		route = add(routes, peer);
	if (route && !route->users++)
		routes->idle--;
	pthread_mutex_unlock(&routes->lock);
	if (!route) {
		ol_fail_system(ENOMEM, "remember a path");
		return NULL;
	}
	if (!route->handle)
		resolve(routes, route, peer);
	if (route->handle)
		return route;
	ol_routes_put(routes, route);
	return NULL;
}

void ol_routes_put(struct ol_routes *routes, struct ol_route *route)
{
	pthread_mutex_lock(&routes->lock);
	if (!--route->users)
		routes->idle++;
	pthread_mutex_unlock(&routes->lock);
}

static void retire_to(struct ol_routes *routes, size_t keep)
{
	struct ol_route *route;
	struct ol_route *next;

	HASH_ITER(hh, routes->table, route, next) {
		if (route->users || routes->idle <= keep)
			continue;
		HASH_DEL(routes->table, route);
		routes->idle--;
		route->next_retired = routes->retired;
		routes->retired = route;
	}
}

bool ol_routes_retire(struct ol_routes *routes)
{
	const size_t most = ol_min(OL_ROUTES_IDLE_MAX, (size_t)routes->device->limits.max_ah / 4);

	pthread_mutex_lock(&routes->lock);
	const bool crowded = routes->idle > most;
	if (crowded)
		retire_to(routes, most / 2);
	pthread_mutex_unlock(&routes->lock);
	return crowded;
}

void ol_routes_trim(struct ol_routes *routes)
{
	while (routes->retired) {
		struct ol_route *route = routes->retired;

		routes->retired = route->next_retired;
		if (route->handle)
			ibv_destroy_ah(route->handle);
		free(route);
	}
}

void ol_routes_close(struct ol_routes *routes)
{
	retire_to(routes, 0);
	ol_routes_trim(routes);
	pthread_mutex_destroy(&routes->lock);
}
