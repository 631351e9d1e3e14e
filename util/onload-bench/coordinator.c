#include "coordinator.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

int coordinator;

void give_up(enum status status, const char *format, ...)
{
	struct note note = {.kind = NOTE_RESULT, .status = status};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(note.text, sizeof(note.text), format, arguments);
	va_end(arguments);
	control_write(coordinator, &note, sizeof(note));
	/* The rank waits to be ended: exiting would make its peers fail too, and hide the cause. */
	for (;;)
		pause();
}
