/* How the shim and the tests talk to the adapter's process: one reply to each request. */
#ifndef OL_TESTS_CONNECTX_CONTROL_H
#define OL_TESTS_CONNECTX_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

#define CX_HOME "/dev/connectx"
#define CX_SOCKET CX_HOME "/socket"
/* The sysfs tree of a host that has none under its own name. */
#define CX_DEFAULT_HOST "default"
/* The SO_MARK of event descriptors, by which the shim knows them. */
#define CX_EVENT_MARK 0x6d6c7835

enum cx_kind {
	CX_OPEN,  /* `argument` is the inode of a device node; the body is the driver's request */
	CX_ASYNC, /* returns the descriptor of asynchronous events */
	CX_MAP,	  /* `argument` is mmap's offset; returns a descriptor, and its offset in `value` */
	CX_COMMAND, /* `argument` is a uverbs command, and the body is what follows its header */
	CX_CONTROL, /* both bodies are text */
};

struct cx_request {
	uint64_t kind;
	uint64_t argument;
	uint64_t memlock; /* the caller's limit */
	_Alignas(8) char body[512];
};

struct cx_reply {
	int32_t error;
	uint32_t delay_ms; /* that the command would take in a kernel */
	uint64_t value;
	_Alignas(8) char body[1024];
};

/* A socket to the adapter's process, or -1. */
int cx_connect(void);

/* Returns 0 or an errno value. `fd` gets the reply's descriptor; it may be NULL. */
int cx_call(int socket, const struct cx_request *request, struct cx_reply *reply, int *fd);

/* Runs one line of the `connectx` command. False if it failed; the reply's body then says why. */
bool cx_control(const char *line, struct cx_reply *reply);

#endif
