/* server HOST PORT: lends a board to one client, and reads out what it wrote there. */
#include <lwrdma.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	static char board[256] = "Hello from the server";
	lwrdma *listener = NULL, *client = NULL;

	if (argc != 3)
		return fputs("usage: server HOST PORT\n", stderr), 2;
	int error = lwrdma_listen(argv[1], atoi(argv[2]), &listener);
	if (!error && !(error = lwrdma_expose(listener, "board", board, sizeof(board) - 1, 0)))
		fputs("The board is up\n", stderr);
	if (error || (error = lwrdma_accept(listener, &client, LWRDMA_FOREVER)) ||
	    (error = lwrdma_await(client, NULL, LWRDMA_FOREVER)))
		fprintf(stderr, "server: %s\n", lwrdma_strerror(error));
	else
		printf("The board now says: %s\n", board);
	lwrdma_close(client);
	lwrdma_close(listener);
	return error != 0;
}
