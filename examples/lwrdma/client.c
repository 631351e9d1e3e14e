/* client HOST PORT TEXT: reads the server's board, then writes the text on it. */
#include <lwrdma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
	char old[256] = "";
	lwrdma *server = NULL;
	lwrdma_region board;
	int error;

	if (argc != 4)
		return fputs("usage: client HOST PORT TEXT\n", stderr), 2;
	if ((error = lwrdma_connect(argv[1], atoi(argv[2]), &server, 30000)) ||
	    (error = lwrdma_lookup(server, "board", &board)) ||
	    (error = lwrdma_get(server, &board, 0, old, sizeof(old) - 1)) ||
	    (error = lwrdma_put_notify(server, &board, 0, argv[3], strlen(argv[3]) + 1, 0)))
		fprintf(stderr, "client: %s\n", lwrdma_strerror(error));
	else
		printf("The board said: %s\n", old);
	lwrdma_close(server);
	return error != 0;
}
