#include "error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local int latest_error;
static _Thread_local int latest_cause;
static _Thread_local char latest_text[384];

static const char *plain_text(int64_t error)
{
	static const char *const texts[] = {
		[-LWRDMA_EINVAL] = "invalid argument",
		[-LWRDMA_EHOST] = "host not reachable",
		[-LWRDMA_EREFUSED] = "connection refused",
		[-LWRDMA_EINUSE] = "already in use",
		[-LWRDMA_ETIMEDOUT] = "timed out",
		[-LWRDMA_ECLOSED] = "the peer closed the connection",
		[-LWRDMA_EDEAD] = "the peer died or the connection broke",
		[-LWRDMA_ENAME] = "no such name",
		[-LWRDMA_ERANGE] = "out of bounds",
		[-LWRDMA_EACCESS] = "the region is read-only or was withdrawn",
		[-LWRDMA_ESIZE] = "message too large",
		[-LWRDMA_ELIMIT] = "limit reached",
		[-LWRDMA_ESYSTEM] = "system failure",
	};

	if (error >= 0)
		return "success";
	return error > -(int64_t)ol_count_of(texts) ? texts[-error] : "unknown error";
}

void lw_explain(int error, const char *format, ...)
{
	char particulars[320];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(particulars, sizeof(particulars), format, arguments);
	va_end(arguments);
	snprintf(latest_text, sizeof(latest_text), "%s: %s", plain_text(error), particulars);
	latest_error = error;
	latest_cause = FI_EOTHER;
}

void lw_explain_system(int cause, const char *action)
{
	lw_explain(LWRDMA_ESYSTEM, "cannot %s: %s", action, fi_strerror(cause));
	latest_cause = cause;
}

int lw_system_cause(void)
{
	return latest_cause;
}

void lw_forget_particulars(void)
{
	latest_error = 0;
}

const char *lwrdma_strerror(int64_t error)
{
	return error < 0 && error == latest_error ? latest_text : plain_text(error);
}
