# Builds the libFuzzer targets in the current folder. What they explore is compiled here, with
# coverage and sanitizers; the rest of the provider comes from the build in ONLOAD_BUILD.
source := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))/../..)
modules := libfabric libibverbs libsodium cmocka
flags := -gline-tables-only -std=c11 -Werror=implicit-function-declaration -D_GNU_SOURCE -DOL_DEBUG=1 -I$(source) -I$(source)/include -I$(source)/prov \
	-fsanitize=address,undefined -fno-sanitize-recover=all $(CFLAGS) \
	$(shell pkg-config --cflags $(modules))
objects_of = $(patsubst $(source)/%.c,objects/%.o,$(wildcard $(addprefix $(source)/,$(1))))
targets := handshake frames stages datagram stream shm verbs settings

all: $(targets)

handshake frames: $(call objects_of,tests/fuzz/endpoint.c tests/fuzz/links.c prov/proto/*.c prov/proto/*/*.c \
	prov/link/links.c prov/stage/config.c prov/base/copy.c prov/base/vector.c)
handshake frames: wraps := -Wl,--wrap=clock_gettime,--wrap=ol_random
stages: $(call objects_of,tests/stage/world.c prov/stage/*.c)
datagram: $(call objects_of,tests/stage/station.c prov/link/udp/receive.c prov/link/udp/mtu.c prov/link/ip/link.c)
stream: $(call objects_of,tests/stage/station.c prov/link/tcp/*.c prov/link/ip/link.c)
shm: $(call objects_of,prov/link/shm/*.c)
verbs: $(call objects_of,tests/verbs/mock.c tests/verbs/rig.c \
	$(addprefix prov/link/verbs/,iface.c poll.c path.c mw.c rc.c ud.c srq.c completion.c ah.c))
settings: $(call objects_of,prov/base/parse.c prov/base/settings.c prov/stage/config.c \
	prov/link/ip/iface.c)

$(targets): %: objects/tests/fuzz/%.o objects/prov/engine/baton.o objects/prov/engine/progress.o
	clang $(flags) -fsanitize=fuzzer $(wraps) -o $@ $^ $(ONLOAD_BUILD)/prov/.libs/libprov.a \
		$(shell pkg-config --libs $(modules))

# Optimising its many inlined chains under the sanitizers would take minutes.
objects/prov/stage/compose.o: flags += -O0

objects/%.o: $(source)/%.c
	@mkdir -p $(@D)
	clang $(flags) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

-include $(shell find . -name '*.d')
