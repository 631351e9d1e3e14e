/*
 * A listener. Its thread shakes hands, so that clients reach its memory while the
 * program sleeps.
 */
#ifndef LW_LISTENER_H
#define LW_LISTENER_H

#include "connection.h"

/* The handle is a listener's in both. */
int lw_listener_descriptor(lwrdma *handle);
void lw_listener_destroy(lwrdma *handle);

#endif
