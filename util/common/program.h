/* Finding and starting programs. Nothing is freed, and a failure ends the process. */
#ifndef ONLOAD_COMMON_PROGRAM_H
#define ONLOAD_COMMON_PROGRAM_H

#include "base/compiler.h"

/* Of a program's own failures; as with env and timeout, 126 and 127 mean that exec failed. */
#define EXIT_REFUSED 125

OL_PRINTF(1, 2) _Noreturn void refuse(const char *format, ...);
OL_PRINTF(1, 2) char *text_of(const char *format, ...);
char *own_path(void);
/* The real path of what execvp would run, or NULL. */
char *find_program(const char *name);
/* A file of the library folder. It looks beside this program first, so that both can be moved. */
char *look_for_installed(const char *file);
/* Likewise, but refuses instead of returning NULL. */
char *find_installed(const char *file);

/* Always ends with NULL, once it has a word. */
struct words {
	char **word;
	size_t count;
};

void add_word(struct words *words, const char *word);

#endif
