/*
 * What onload-bench and its MPI program agree on. The program is started as
 *   bench PREFIX NANOSECONDS WINDOW MEASURE BYTES [MEASURE BYTES]...
 * and prints a line for each pair: the mark, the pair's index, the figure, and the nanoseconds for
 * a cache line to cross between the ranks before and after it. Those are 0 unless the job is two
 * ranks on one host.
 */
#ifndef ONLOAD_MPI_BENCH_H
#define ONLOAD_MPI_BENCH_H

#define BENCH_MARK "onload-bench-figure "

/* A measure's function and name, its default size, its figure, and a summary. */
/* clang-format off */
#define BENCH_MEASURES(M) \
	M(latency, "latency", "8", "time", "us", LOWER, "half a round trip") \
	M(rate, "rate", "8", "rate", "M/s", HIGHER, "messages a second, one way") \
	M(bandwidth, "bandwidth", "1M", "rate", "GB/s", HIGHER, "bytes a second, one way") \
	M(barrier, "barrier", "", "time", "us", LOWER, "one barrier") \
	M(allreduce, "allreduce", "8", "time", "us", LOWER, "one sum of doubles") \
	M(broadcast, "broadcast", "8", "time", "us", LOWER, "one broadcast, from each rank in turn") \
	M(alltoall, "alltoall", "8", "time", "us", LOWER, "one all-to-all, with so much for each rank") \
	M(allreduce_away, "allreduce-away", "1M", "done", "%", HIGHER, "share done while all ranks sleep") \
	M(broadcast_away, "broadcast-away", "1M", "done", "%", HIGHER, "the same for a broadcast") \
	M(alltoall_away, "alltoall-away", "1M", "done", "%", HIGHER, "the same for an all-to-all") \
	M(available, "available", "1M", "available", "%", HIGHER, "share of an allreduce's time in which rank 0 can compute")
/* clang-format on */

#endif
