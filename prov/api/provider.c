/* The plugin's entry point. It runs in every libfabric process, so it only fills in a table. */
#include <dlfcn.h>

#include "api/fabric.h"
#include "api/info.h"
#include "engine/engine.h"
#include "link/verbs/verbs.h"
#include "stats/stats.h"

static void cleanup(void)
{
	ol_engine_cleanup();
	ol_verbs_cleanup();
	ol_stats_cleanup();
}

/* If the application has its own copy of libfabric, our calls would go to another one. */
static bool is_our_libfabric(const void *caller)
{
	Dl_info theirs;
	Dl_info ours;

	return !dladdr(caller, &theirs) || !dladdr((void *)fi_param_define, &ours) ||
	       theirs.dli_fbase == ours.dli_fbase;
}

FI_EXT_INI;

FI_EXT_INI
{
	if (!is_our_libfabric(__builtin_return_address(0)))
		return NULL;
	ol_provider.version = FI_VERSION(0, 1);
	/* The running library's: it hides a provider that declares less than is asked for. */
	ol_provider.fi_version = fi_version();
	ol_provider.getinfo = ol_getinfo;
	ol_provider.fabric = ol_fabric_open;
	ol_provider.cleanup = cleanup;
	ol_settings_define();
	return &ol_provider;
}
