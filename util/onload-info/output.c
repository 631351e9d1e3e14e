#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "info.h"

static bool fault;

void heading(const char *title)
{
	static bool first = true;

	printf("%s%s\n", first ? "" : "\n", title);
	first = false;
}

void show_text(char *line)
{
	for (char *letter = line; *letter; letter++)
		if (!isprint((unsigned char)*letter))
			*letter = '?';
	puts(line);
}

void finding(enum verdict verdict, const char *subject, const char *format, ...)
{
	static const char *const words[] = {"yes", "no", "limited", "ERROR"};
	va_list arguments;
	char line[1024];

	int length = snprintf(line, sizeof(line), "  %-8s%-20.200s ", words[verdict], subject);
	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	show_text(line);
	fault |= verdict == BROKEN;
}

bool found_fault(void)
{
	return fault;
}
