/*
 * Open MPI leaves its own transports for any provider that it has not been told to avoid. So being
 * installed is not enough: a caller that looks for something to use must name onload.
 */
#include "api/selection.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "api/domain.h"
#include "api/info.h"
#include "base/parse.h"

/* Open MPI asks for all providers, and applies these lists to the answer. */
static const char *const open_mpi_lists[] = {
	"OMPI_MCA_opal_common_ofi_provider_include",
	"OMPI_MCA_mtl_ofi_provider_include",
	"OMPI_MCA_btl_ofi_provider_include",
};

bool ol_list_names_provider(const char *list)
{
	if (!list || *list == '^')
		return false;
	for (size_t length; *list; list += length + !!list[length]) {
		length = strcspn(list, ",; ");
		if (length == strlen(OL_NAME) && !strncasecmp(list, OL_NAME, length))
			return true;
	}
	return false;
}

static bool hints_name_provider(const struct fi_info *hints)
{
	const struct fi_fabric_attr *fabric = hints->fabric_attr;

	if (fabric && (ol_list_names_provider(fabric->prov_name) ||
		       ol_list_names_provider(fabric->name) || ol_fabric_is_ours(fabric->fabric)))
		return true;
	return hints->domain_attr && (ol_list_names_provider(hints->domain_attr->name) ||
				      ol_domain_is_ours(hints->domain_attr->domain));
}

bool ol_provider_is_named(const struct fi_info *hints)
{
	char *filter = NULL;

	fi_param_get_str(NULL, "provider", &filter);
	if (ol_list_names_provider(filter) || (hints && hints_name_provider(hints)))
		return true;
	for (size_t i = 0; i < ol_count_of(open_mpi_lists); i++)
		if (ol_list_names_provider(getenv(open_mpi_lists[i])))
			return true;
	return false;
}

bool ol_mtl_wants_contexts(const struct fi_info *hints)
{
	const char *text = getenv("OMPI_MCA_mtl_ofi_enable_sep");
	bool wanted = false;

	/* The btl asks for no tags, and must not change to scalable endpoints too. */
	return (hints->caps & FI_TAGGED) && text && ol_parse_bool(text, &wanted) && wanted;
}

bool ol_mpich_wants_triggers(void)
{
	const char *text = getenv("MPIR_CVAR_CH4_OFI_ENABLE_TRIGGERED");

	return text && !strcmp(text, "1");
}

/* No real application can work in every mode, the undefined ones included. */
bool ol_hints_only_list(const struct fi_info *hints)
{
	return !hints || !hints->caps || hints->mode == UINT64_MAX;
}
