# Builds the software ConnectX in the current folder. It never gets a sanitizer's flags, because
# the shim is loaded into every program, shells included.
here := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
flags := -std=c11 -O2 -g -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Wshadow -Werror \
	-fno-strict-aliasing -I$(here)/../.. -I$(here)/../../prov
adapter := $(addprefix $(here)/,commands.c completion.c control.c devices.c events.c main.c \
	memory.c objects.c qp.c requester.c responder.c sysfs.c)

all: connectx shim.so

connectx: $(adapter) $(wildcard $(here)/*.h)
	$(CC) $(flags) -o $@ $(adapter)

shim.so: $(here)/shim.c $(here)/control.c $(wildcard $(here)/*.h)
	$(CC) $(flags) -fPIC -shared -fvisibility=hidden -o $@ $(filter %.c,$^) -ldl -lpthread
