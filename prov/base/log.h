/* Messages. A cause is logged once, where it is known; callers only pass the code on. */
#ifndef OL_BASE_LOG_H
#define OL_BASE_LOG_H

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>

#include "base/compiler.h"

#define OL_LINE_MAX 1024 /* longer messages are cut */

/* libfabric knows settings and log lines by this object. api/provider.c fills in its entries. */
extern struct fi_provider ol_provider;

OL_COLD OL_PRINTF(4, 5) void ol_log(enum fi_log_level level, const char *function, int line,
				    const char *format, ...);

/* Shown with FI_LOG_LEVEL=info and =warn. The text takes no newline. */
#define ol_info(...) ol_log(FI_LOG_INFO, __func__, __LINE__, __VA_ARGS__)
#define ol_warn(...) ol_log(FI_LOG_WARN, __func__, __LINE__, __VA_ARGS__)

/* `return ol_fail(FI_EINVAL, ...)` warns and gives -FI_EINVAL. */
#define ol_fail(code, ...) (ol_warn(__VA_ARGS__), -(code))

/* For what a user must see whatever the log level: goes to stderr, each text once a process. */
OL_COLD OL_PRINTF(1, 2) void ol_alert(const char *format, ...);

/* Likewise, for an event that may happen again. The caller sees to it that it is rare. */
OL_COLD OL_PRINTF(1, 2) void ol_notice(const char *format, ...);

/* Whether an errno value means that memory or descriptors have run out. */
bool ol_ran_out(int error);

/*
 * Reports that `action` failed with errno value `error`, and returns its negative. If a resource
 * ran out, this is an alert that gives the limit and the remedy.
 */
OL_COLD int ol_fail_system(int error, const char *action);

/* Why something cannot be used, and the remedy: filled in by a probe, shown by its caller. */
struct ol_reason {
	char text[256];
};

/* As ol_fail_system, but the text goes to the reason. */
OL_COLD int ol_explain_system(struct ol_reason *reason, int error, const char *action);

/* Writes the reason and returns -code. */
OL_COLD OL_PRINTF(3, 4) int ol_explain(struct ol_reason *reason, int code, const char *format, ...);

/*
 * Around a call that starts the provider. If it fails, its last warning is the cause and goes to
 * stderr, since an MPI shows only the code. ol_startup_end returns `error`.
 */
struct ol_startup {
	struct ol_reason warning; /* held back; empty if there is none */
	bool alerted;
};

void ol_startup_begin(struct ol_startup *startup);
int ol_startup_end(struct ol_startup *startup, const char *call, int error);

#endif
