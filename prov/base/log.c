#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

struct fi_provider ol_provider = {.name = "onload"};

static _Thread_local struct ol_startup *starting;

static void release_warning(struct ol_startup *startup)
{
	if (*startup->warning.text && fi_log_enabled(&ol_provider, FI_LOG_WARN, FI_LOG_CORE))
		fi_log(&ol_provider, FI_LOG_WARN, FI_LOG_CORE, "startup", 0, "%s\n",
		       startup->warning.text);
	*startup->warning.text = '\0';
}

void ol_log(enum fi_log_level level, const char *function, int line, const char *format, ...)
{
	const int saved_errno = errno;
	char text[OL_LINE_MAX];
	va_list arguments;

	struct ol_startup *startup = level == FI_LOG_WARN ? starting : NULL;

	if (!startup && !fi_log_enabled(&ol_provider, level, FI_LOG_CORE))
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (startup) {
		release_warning(startup);
		ol_explain(&startup->warning, 0, "%s", text);
	} else {
		fi_log(&ol_provider, level, FI_LOG_CORE, function, line, "%s\n", text);
	}
	errno = saved_errno;
}

/* Remembers the latest texts by their hash. */
static bool said_before(const char *text)
{
	static _Atomic uint64_t said[64];
	static atomic_uint count;
	uint64_t hash = 0xcbf29ce484222325;

	for (; *text; text++)
		hash = (hash ^ (uint8_t)*text) * 0x100000001b3;
	for (size_t i = 0; i < ol_count_of(said); i++)
		if (atomic_load(&said[i]) == hash)
			return true;
	atomic_store(&said[atomic_fetch_add(&count, 1) % ol_count_of(said)], hash);
	return false;
}

void ol_alert(const char *format, ...)
{
	const int saved_errno = errno;
	char text[OL_LINE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (starting) {
		release_warning(starting);
		starting->alerted = true;
	}
	if (!said_before(text))
		fprintf(stderr, "onload: %s\n", text);
	errno = saved_errno;
}

void ol_notice(const char *format, ...)
{
	char text[OL_LINE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "onload: %s\n", text);
}

void ol_startup_begin(struct ol_startup *startup)
{
	*startup = (struct ol_startup){0};
	starting = startup;
}

int ol_startup_end(struct ol_startup *startup, const char *call, int error)
{
	const char *cause = startup->warning.text;

	starting = NULL;
	if (!error || (startup->alerted && !*cause)) {
		release_warning(startup);
		return error;
	}
	/* A text that knows its remedy gives it after a semicolon. */
	ol_alert("%s failed: %s%s", call, *cause ? cause : fi_strerror(-error),
		 strchr(cause, ';') ? "" : "; see onload-info and fi_onload(7) for what works");
	return error;
}

bool ol_ran_out(int error)
{
	return error == EMFILE || error == ENOMEM || error == ENOSPC;
}

int ol_explain_system(struct ol_reason *reason, int error, const char *action)
{
	struct rlimit limit;

	if (error == EMFILE && !getrlimit(RLIMIT_NOFILE, &limit))
		return ol_explain(
			reason, error,
			"cannot %s: all %llu file descriptors are in use; raise `ulimit -n`",
			action, (unsigned long long)limit.rlim_cur);
	if (error == ENOMEM && !getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY)
		return ol_explain(
			reason, error,
			"cannot %s: out of memory under a limit of %llu bytes; raise `ulimit -v`",
			action, (unsigned long long)limit.rlim_cur);
	return ol_explain(reason, error ? error : FI_EOTHER, "cannot %s: %s", action,
			  ol_ran_out(error) ? "out of memory; free some, or raise the job's limit"
					    : strerror(error));
}

int ol_fail_system(int error, const char *action)
{
	struct ol_reason reason;
	const int code = ol_explain_system(&reason, error, action);

	if (ol_ran_out(error))
		ol_alert("%s", reason.text);
	else
		ol_warn("%s", reason.text);
	return code;
}

int ol_explain(struct ol_reason *reason, int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason->text, sizeof(reason->text), format, arguments);
	va_end(arguments);
	return -code;
}
