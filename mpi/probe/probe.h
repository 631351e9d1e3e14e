/* What the probe prints for onload-info: lines of the mark, a kind of traffic, "=" and its link. */
#ifndef ONLOAD_MPI_PROBE_PROBE_H
#define ONLOAD_MPI_PROBE_PROBE_H

#define PROBE_MARK "onload-probe: "
#define PROBE_LIBRARY "library" /* in place of a kind: the MPI's name and version follow */

#endif
