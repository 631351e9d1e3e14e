/* The module's sends, receives and probes. Their arguments are those of ompi/mca/pml/pml.h. */
#ifndef ONLOAD_PML_TRANSFERS_H
#define ONLOAD_PML_TRANSFERS_H

#include "mpi/openmpi/pml/request.h"

/* send.c */

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
		   mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator,
		   ompi_request_t **made);
int pml_isend(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	      mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator,
	      ompi_request_t **made);
int pml_send(const void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	     mca_pml_base_send_mode_t mode, ompi_communicator_t *communicator);

/* receive.c */

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
		   ompi_communicator_t *communicator, ompi_request_t **made);
int pml_irecv(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	      ompi_communicator_t *communicator, ompi_request_t **made);
int pml_recv(void *buffer, size_t count, ompi_datatype_t *datatype, int rank, int tag,
	     ompi_communicator_t *communicator, ompi_status_public_t *status);
int pml_iprobe(int rank, int tag, ompi_communicator_t *communicator, int *found,
	       ompi_status_public_t *status);
int pml_probe(int rank, int tag, ompi_communicator_t *communicator, ompi_status_public_t *status);
int pml_improbe(int rank, int tag, ompi_communicator_t *communicator, int *found,
		struct ompi_message_t **message, ompi_status_public_t *status);
int pml_mprobe(int rank, int tag, ompi_communicator_t *communicator,
	       struct ompi_message_t **message, ompi_status_public_t *status);
int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
	       struct ompi_message_t **message, ompi_request_t **made);
int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *datatype,
	      struct ompi_message_t **message, ompi_status_public_t *status);

#endif
