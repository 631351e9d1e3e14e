# Builds programs of MPICH's lists for one MPI, into the current folder.
#   make -f programs.mk MPICC=... TESTS=CONFIGURED-FOLDER topo/NAME...
export OMPI_CC = gcc
export MPICH_CC = gcc
flags := -w -I$(TESTS)/include -I$(TESTS)/source/include
libraries := -Wl,-rpath,$(abspath $(dir $(MPICC))../lib) -lm
helpers := mtest.o mtest_common.o mtest_single.o
.SECONDARY: $(helpers)

%.o: $(TESTS)/source/util/%.c
	$(MPICC) $(flags) -c -o $@ $<

$(MAKECMDGOALS): %: $(TESTS)/source/%.c $(helpers)
	mkdir -p $(@D)
	$(MPICC) $(flags) -o $@ $^ $(libraries)
