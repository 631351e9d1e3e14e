/* The plugin's entry point. It runs in every libfabric process, so it only fills in a table. */
#include <dlfcn.h>
#include <stdlib.h>

#include "api/fabric.h"
#include "api/info.h"
#include "api/selection.h"
#include "base/settings.h"
#include "stats/stats.h"

/*
 * This runs at exit, and only prints. The MPI may be unloaded by then with its hooks still on
 * munmap, or may yet finalize from a destructor, so nothing is freed and no thread is stopped.
 */
static void cleanup(void)
{
	ol_getinfo_cleanup();
	ol_stats_print_report();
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
	if (!is_our_libfabric(__builtin_return_address(0))) {
		if (ol_list_names_provider(getenv("FI_PROVIDER")))
			ol_alert("cannot start: this program has a libfabric of its own built in; "
				 "use a build that links libfabric.so");
		return NULL;
	}
	ol_provider.version = FI_VERSION(0, 2);
	/*
	 * Declare the running libfabric's version: it hides a provider that declares less than the
	 * application asks for.
	 */
	ol_provider.fi_version = fi_version();
	ol_provider.getinfo = ol_getinfo;
	ol_provider.fabric = ol_fabric_open;
	ol_provider.cleanup = cleanup;
	ol_settings_define();
	return &ol_provider;
}
