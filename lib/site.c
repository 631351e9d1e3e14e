#include "site.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API_VERSION FI_VERSION(1, 17)
#define PATH_VARIABLE "FI_PROVIDER_PATH"

/* The folder "libfabric" beside the library that holds `symbol`, if there is one. */
static bool plugin_folder(const void *symbol, char folder[PATH_MAX])
{
	char beside[PATH_MAX];
	Dl_info library;

	if (!dladdr(symbol, &library) || !strrchr(library.dli_fname, '/'))
		return false;
	snprintf(beside, sizeof(beside), "%.*s/libfabric",
		 (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname);
	return realpath(beside, folder);
}

static void start_libfabric(void)
{
	struct fi_param *parameters;
	int count;

	if (!fi_getparams(&parameters, &count))
		fi_freeparams(parameters);
}

char *lw_provider_path_with(const char *folder)
{
	const char *const given = getenv(PATH_VARIABLE);
	char standard[PATH_MAX];
	char *path;

	/* Any address inside a library will do, and a string constant is one. */
	if (!plugin_folder(fi_strerror(FI_EOTHER), standard))
		standard[0] = '\0';
	const char *const searched = given ? given : standard;

	if (!strcmp(searched, folder) ||
	    asprintf(&path, "%s%s%s", searched, *searched ? ":" : "", folder) < 0)
		return NULL;
	return path;
}

/*
 * libfabric reads its search path once, from the environment alone. The folder that was installed
 * with this library joins the path for that moment.
 */
static void load_providers(void)
{
	const bool given = getenv(PATH_VARIABLE);
	char ours[PATH_MAX];
	char *path = plugin_folder(PATH_VARIABLE, ours) ? lw_provider_path_with(ours) : NULL;

	if (!path)
		return;
	setenv(PATH_VARIABLE, path, 1);
	start_libfabric();
	const size_t added = strlen(ours) + 1;

	path[strlen(path) > added ? strlen(path) - added : 0] = '\0';
	if (given)
		setenv(PATH_VARIABLE, path, 1);
	else
		unsetenv(PATH_VARIABLE);
	free(path);
}

static bool is_wildcard(const union lw_address *address)
{
	return address->any.sa_family == AF_INET ? address->v4.sin_addr.s_addr == INADDR_ANY
						 : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

int lw_find_provider(int socket, struct fi_info **info)
{
	static pthread_once_t loaded = PTHREAD_ONCE_INIT;
	union lw_address source;

	pthread_once(&loaded, load_providers);
	struct fi_info *const hints = fi_allocinfo();

	if (!hints)
		return lw_fail_system(-FI_ENOMEM, "ask for the provider");
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
	hints->addr_format = FI_SOCKADDR;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->cq_data_size = sizeof(uint64_t);
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = "onload";
	if (lw_net_address(socket, false, &source) && !is_wildcard(&source)) {
		const bool v4 = source.any.sa_family == AF_INET;

		*lw_address_port(&source) = 0;
		hints->addr_format = v4 ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
		hints->src_addr = &source;
		hints->src_addrlen = v4 ? sizeof(source.v4) : sizeof(source.v6);
	}
	const int result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);

	/* Those two were only lent. */
	hints->fabric_attr->prov_name = NULL;
	hints->src_addr = NULL;
	fi_freeinfo(hints);
	if (result == -FI_ENODATA)
		return lw_fail(LWRDMA_ESYSTEM,
			       "libfabric offers no onload provider; check FI_PROVIDER and "
			       "FI_PROVIDER_PATH, and run onload-info");
	return result ? lw_fail_system(result, "ask for the provider") : 0;
}

int lw_site_open(int socket, struct lw_site **site)
{
	struct fi_info *info;
	int error = lw_find_provider(socket, &info);

	if (error)
		return error;
	struct lw_site *const opened = calloc(1, sizeof(*opened));

	if (!opened) {
		fi_freeinfo(info);
		return lw_fail_system(-FI_ENOMEM, "open the provider");
	}
	opened->references = 1;
	opened->virtual_addresses = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	/* A listener's clients may come over IPv4 and IPv6. */
	info->addr_format = FI_SOCKADDR;
	int result = fi_fabric(info->fabric_attr, &opened->fabric, NULL);

	if (!result)
		result = fi_domain(opened->fabric, info, &opened->domain, NULL);
	fi_freeinfo(info);
	error = result ? lw_fail_system(result, "open the provider")
		       : lw_directory_open(&opened->shared, opened);
	if (error)
		lw_site_release(opened);
	else
		*site = opened;
	return error;
}

struct lw_site *lw_site_hold(struct lw_site *site)
{
	site->references++;
	return site;
}

void lw_site_release(struct lw_site *site)
{
	if (--site->references)
		return;
	lw_directory_close(&site->shared);
	if (site->domain)
		fi_close(&site->domain->fid);
	if (site->fabric)
		fi_close(&site->fabric->fid);
	free(site);
}
