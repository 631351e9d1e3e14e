/* Stand-ins for MPI_Request_get_status_all, _any and _some, for an MPI that lacks them. */
#ifndef ONLOAD_COLLECTIVES_STATUS_H
#define ONLOAD_COLLECTIVES_STATUS_H

int status_of_all(int count, const void *requests, int *flag, void *statuses);
int status_of_any(int count, const void *requests, int *index, int *flag, void *status);
int status_of_some(int count, const void *requests, int *done, int *indices, void *statuses);

#endif
