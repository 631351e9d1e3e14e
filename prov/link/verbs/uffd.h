/*
 * Learns, through userfaultfd, which of the process's pages were unmapped, moved or discarded.
 * There is one monitor in a process, and the cache's lock serialises all these calls but
 * ol_uffd_cover.
 */
#ifndef OL_LINK_VERBS_UFFD_H
#define OL_LINK_VERBS_UFFD_H

#include "base/log.h"
#include "link/verbs/maps.h"

/* Returns an event descriptor that is written when there are changes to take, or a code. */
int ol_uffd_start(struct ol_reason *reason);
void ol_uffd_stop(void);

/* In a forked child, which has neither the thread nor the descriptors. */
void ol_uffd_forget(void);

/* Slow. True if every later change to these pages will be reported. */
bool ol_uffd_cover(struct ol_interval pages);

/* True if every change made before this call can now be taken. */
bool ol_uffd_settled(void);

/* The next change, if there is one. After too many, it is the whole address space. */
bool ol_uffd_take(struct ol_interval *changed);

#endif
