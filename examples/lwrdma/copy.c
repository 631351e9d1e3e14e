/*
 * Copies a file. The side that serves maps it and sleeps; the side that fetches pulls one piece
 * while it writes the one before, and compares checksums at the end.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common.h"

#define PIECE ((size_t)1 << 20)
#define BAR "##############################"

static void serve(const char *host, int port, const char *path)
{
	const int file = open(path, O_RDONLY);
	lwrdma *listener;
	lwrdma *client;
	struct stat status;
	void *bytes = NULL;

	if (file < 0 || fstat(file, &status))
		err(EXIT_FAILURE, "%s", path);
	if (!S_ISREG(status.st_mode))
		errx(EXIT_FAILURE, "%s is not a regular file", path);
	const size_t size = status.st_size;

	if (size && (bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0)) == MAP_FAILED)
		err(EXIT_FAILURE, "%s", path);
	const uint64_t sum = hash(HASH_START, bytes, size);

	must(lwrdma_listen(host, port, &listener));
	must(lwrdma_accept(listener, &client, LWRDMA_FOREVER));
	must(lwrdma_expose(client, "file", bytes, size, LWRDMA_READ_ONLY));
	must(lwrdma_send(client, &sum, sizeof(sum)));
	must(lwrdma_recv(client, NULL, 0, LWRDMA_FOREVER));
	printf("sent %zu bytes, checksum %016" PRIx64 "\n", size, sum);
	lwrdma_close(client);
	lwrdma_close(listener);
}

static void show_progress(uint64_t done, uint64_t size)
{
	const int percent = size ? (int)(100 * done / size) : 100;
	const int width = (int)strlen(BAR);

	fprintf(stderr, "\r[%-*.*s] %3d%%%s", width, width * percent / 100, BAR, percent,
		done == size ? "\n" : "");
}

static size_t piece_size(const lwrdma_region *file, uint64_t offset)
{
	return file->size - offset < PIECE ? file->size - offset : PIECE;
}

/* Returns the checksum. */
static uint64_t pull(lwrdma *server, const lwrdma_region *file, FILE *output, const char *path)
{
	static char pieces[2][PIECE];
	int64_t ticket = must(lwrdma_iget(server, file, 0, pieces[0], piece_size(file, 0)));
	uint64_t sum = HASH_START;
	uint64_t done = 0;

	for (int turn = 0; must(lwrdma_wait(server, ticket, LWRDMA_FOREVER)), done < file->size;
	     turn = !turn) {
		const size_t size = piece_size(file, done);

		show_progress(done, file->size);
		done += size;
		ticket = must(
			lwrdma_iget(server, file, done, pieces[!turn], piece_size(file, done)));
		sum = hash(sum, pieces[turn], size);
		if (fwrite(pieces[turn], 1, size, output) != size)
			err(EXIT_FAILURE, "%s", path);
	}
	show_progress(done, file->size);
	return sum;
}

static void fetch(const char *host, int port, const char *path)
{
	lwrdma *server;
	lwrdma_region file;
	uint64_t expected = 0;

	must(lwrdma_connect(host, port, &server, CONNECT_TIMEOUT));
	must(lwrdma_recv(server, &expected, sizeof(expected), LWRDMA_FOREVER));
	must(lwrdma_lookup(server, "file", &file));
	FILE *const output = fopen(path, "wbx");

	if (!output)
		err(EXIT_FAILURE, "%s", path);
	const uint64_t sum = pull(server, &file, output, path);

	if (fclose(output))
		err(EXIT_FAILURE, "%s", path);
	if (sum != expected)
		errx(EXIT_FAILURE, "the checksums differ: did the file change?");
	must(lwrdma_send(server, NULL, 0));
	printf("fetched %" PRIu64 " bytes, checksum %016" PRIx64 "\n", file.size, sum);
	lwrdma_close(server);
}

int main(int argc, char **argv)
{
	if (argc == 5 && !strcmp(argv[1], "serve"))
		serve(argv[2], port_from(argv[3]), argv[4]);
	else if (argc == 5 && !strcmp(argv[1], "fetch"))
		fetch(argv[2], port_from(argv[3]), argv[4]);
	else
		errx(2, "usage: copy serve HOST PORT FILE, or copy fetch HOST PORT NEW-FILE");
	return EXIT_SUCCESS;
}
