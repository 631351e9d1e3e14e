/* Notes between the coordinator and a rank, over a stream socket. They never use the provider. */
#ifndef BENCH_CONTROL_H
#define BENCH_CONTROL_H

#include "base/compiler.h"

#define FIGURES_MAX 4
#define RANKS_MAX 256
#define TEXT_MAX 256

enum status {
	STATUS_OK,
	STATUS_UNSUPPORTED,
	STATUS_STALLED, /* nothing happens until the other side calls the provider */
	STATUS_FAILED,
	STATUS_HUNG,
};

enum note_kind {
	NOTE_SHARE,  /* once every rank has sent one, each gets them all */
	NOTE_RESULT, /* a rank's last */
};

struct note {
	uint32_t kind;
	uint32_t status;
	double figures[FIGURES_MAX];
	char text[TEXT_MAX]; /* shared bytes; or the provider's full name; or what went wrong */
};

/* Both move all the bytes or return false. */
bool control_write(int socket, const void *bytes, size_t size);
bool control_read(int socket, void *bytes, size_t size);

/* Whether there is something to read, or the end, within that time. */
bool control_wait(int socket, uint64_t duration);

#endif
