/* Hints as an application would give them to fi_getinfo. */
#include <err.h>
#include <string.h>

#include "api/info.h"
#include "base/parse.h"
#include "info.h"

#define ENUMERATORS_MAX 16

/* libfabric itself knows the names, so each bit or enumerator is printed and compared. */
static uint64_t value_of(const char *name, enum fi_type type, bool is_bit)
{
	for (unsigned i = 0; i < (is_bit ? 64 : ENUMERATORS_MAX); i++) {
		const uint64_t bit = UINT64_C(1) << i;
		const char *known = is_bit ? fi_tostr(&bit, type) : fi_tostr(&i, type);

		if (!strncmp(known, "FI_", 3) &&
		    (!strcasecmp(name, known) || !strcasecmp(name, known + 3)))
			return is_bit ? bit : i;
	}
	errx(2, "\"%s\" is not a value of this hint", name);
}

static uint64_t bits_of(char *names, enum fi_type type)
{
	uint64_t bits = 0;

	while (names)
		bits |= value_of(ol_trim(strsep(&names, ",|")), type, true);
	return bits;
}

static size_t size_of(const char *text)
{
	size_t size;

	if (!ol_parse_size(text, &size))
		errx(2, "\"%s\" is not a size such as 4096 or 64k", text);
	return size;
}

void add_hint(struct fi_info *hints, char *text)
{
	const char *name = strsep(&text, "=");

	if (!text)
		errx(2, "--hint takes NAME=VALUE, not \"%s\"", name);
	else if (!strcmp(name, "caps"))
		hints->caps |= bits_of(text, FI_TYPE_CAPS);
	else if (!strcmp(name, "type"))
		hints->ep_attr->type = value_of(text, FI_TYPE_EP_TYPE, false);
	else if (!strcmp(name, "addr_format"))
		hints->addr_format = value_of(text, FI_TYPE_ADDR_FORMAT, false);
	else if (!strcmp(name, "msg_order"))
		hints->tx_attr->msg_order |= bits_of(text, FI_TYPE_MSG_ORDER);
	else if (!strcmp(name, "inject_size"))
		hints->tx_attr->inject_size = size_of(text);
	else if (!strcmp(name, "iov_limit"))
		hints->tx_attr->iov_limit = size_of(text);
	else if (!strcmp(name, "max_msg_size"))
		hints->ep_attr->max_msg_size = size_of(text);
	else if (!strcmp(name, "cq_data_size"))
		hints->domain_attr->cq_data_size = size_of(text);
	else
		errx(2, "\"%s\" is not a hint; try --help", name);
}

void show_hints(const struct host *host, const struct fi_info *hints)
{
	struct ol_reason reason;

	heading("Hints");
	if (ol_info_check_hints(hints, &reason))
		finding(BROKEN, "fi_getinfo", "%s", reason.text);
	else
		finding(USED, "fi_getinfo", "the provider can meet them");
}
