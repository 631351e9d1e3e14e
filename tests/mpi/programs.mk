# Builds the MPI programs for one MPI into the current folder; scripts/test calls it for each.
#   make -f programs.mk MPICC=...
source := $(dir $(lastword $(MAKEFILE_LIST)))../..
examples := cg heartbeat hello jacobi stencil fft
export OMPI_CC = gcc
export MPICH_CC = gcc
# gcc 12 takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
flags := -std=c11 -pthread -O2 -g -Wall -Wextra -Werror -Wno-stringop-overflow
libraries := -Wl,-rpath,$(abspath $(dir $(MPICC))../lib) -lm

all: mpi-test connect traffic late.so loader $(examples)
mpi-test $(examples): $(lastword $(MAKEFILE_LIST))

mpi-test: $(wildcard $(source)/tests/mpi/*.[ch])
	$(MPICC) $(flags) -o $@ $(filter %.c,$^) $(libraries)

connect traffic: %: $(source)/tests/mpi/programs/%.c
	$(MPICC) $(flags) -o $@ $< $(libraries)

late.so: $(source)/tests/mpi/programs/late.c
	$(MPICC) $(flags) -shared -fPIC -o $@ $< $(libraries)

loader: $(source)/tests/mpi/programs/loader.c
	gcc $(flags) -o $@ $< -ldl

$(examples): %: $(source)/examples/mpi/%.c $(wildcard $(source)/examples/mpi/*.h)
	$(MPICC) $(flags) -o $@ $(filter %.c,$^) $(libraries)
