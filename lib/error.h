/* Failures. The particulars are recorded where they are known; callers pass the code on. */
#ifndef LW_ERROR_H
#define LW_ERROR_H

#include <lwrdma.h>
#include <rdma/fi_errno.h>

#include "base/compiler.h"

OL_COLD OL_PRINTF(2, 3) void lw_explain(int error, const char *format, ...);
OL_COLD void lw_explain_system(int cause, const char *action);
OL_COLD void lw_forget_particulars(void);

/* Each gives the error, for `return lw_fail(...)`. */
#define lw_fail(error, ...) (lw_explain(error, __VA_ARGS__), (error))
#define lw_fail_plainly(error) (lw_forget_particulars(), (error))

/* `result` is a libfabric call's, or a negated errno value. */
#define lw_fail_system(result, action) (lw_explain_system((int)-(result), action), LWRDMA_ESYSTEM)

/* The errno value of this thread's latest lw_fail_system. */
int lw_system_cause(void);

#endif
