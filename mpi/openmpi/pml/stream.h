/*
 * A long message with gaps goes in pieces, so that packing, moving and unpacking overlap, and
 * neither side holds a whole copy. The message itself only announces the stream.
 */
#ifndef ONLOAD_PML_STREAM_H
#define ONLOAD_PML_STREAM_H

#include "mpi/openmpi/pml/request.h"

#define PML_PIECE_BYTES (128 * OL_KIB)

void pml_streams_open(void);
void pml_streams_close(void);

/* A number that none of this process's streams has; 0 if there is none. */
unsigned pml_stream_number(void);
void pml_stream_free_number(unsigned number);

/* Each moves the pieces, and then ends the request. The first frees the number. */
void pml_stream_send(struct pml_request *request, unsigned number);
void pml_stream_receive(struct pml_request *request, unsigned number, size_t length);

#endif
