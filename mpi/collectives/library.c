#include "mpi/collectives/library.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct abi mpi;
struct library library;

static void bind_functions(void)
{
	mpi = abi_of_process();
	library.bound = true;
}

void library_bind_once(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, bind_functions);
}

void *own_function(void *_Atomic *cache, const char *name, void *stand_in)
{
	if (ol_unlikely(!*cache)) {
		library_bind();
		*cache = abi_function(&mpi, name, stand_in);
	}
	return *cache;
}

void give_up(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "onload: %s\n", text);
	mpi.Abort(mpi.world, EXIT_FAILURE);
	_exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		give_up("there is no memory for a collective");
	return memory;
}
