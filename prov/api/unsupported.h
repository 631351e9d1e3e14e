/* libfabric calls most entries of a table without checking them, so none may be NULL. */
#ifndef OL_API_UNSUPPORTED_H
#define OL_API_UNSUPPORTED_H

#include <rdma/fabric.h>

ssize_t ol_unsupported(void);

/* Stands in for any entry: all return an integer, and their callers remove the arguments. */
#define OL_UNSUPPORTED ((void *)ol_unsupported)

/* The fi_ops of an object, with the given close, bind and control. */
#define OL_FID_OPS(closer, binder, controller)                                                     \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (closer), .bind = (binder),                \
		.control = (controller), .ops_open = OL_UNSUPPORTED,                               \
	}

#endif
