#include "proto/obj/waitlist.h"

#include <sys/eventfd.h>

void ol_waitlist_init(struct ol_waitlist *list, struct ol_progress *progress)
{
	list->progress = progress;
	list->occupied = false;
	pthread_mutex_init(&list->mutex, NULL);
	ol_list_init(&list->sleepers);
}

void ol_waitlist_destroy(struct ol_waitlist *list)
{
	pthread_mutex_destroy(&list->mutex);
}

void ol_waitlist_join(struct ol_waitlist *list, struct ol_sleeper *sleeper)
{
	if (!ol_list_empty(&sleeper->node))
		return;
	pthread_mutex_lock(&list->mutex);
	ol_list_append(&list->sleepers, &sleeper->node);
	pthread_mutex_unlock(&list->mutex);
	list->occupied = true;
	ol_progress_add_listener(list->progress);
	list->progress->sleepers++;
}

void ol_waitlist_leave(struct ol_waitlist *list, struct ol_sleeper *sleeper)
{
	if (ol_list_empty(&sleeper->node))
		return;
	pthread_mutex_lock(&list->mutex);
	ol_list_remove(&sleeper->node);
	pthread_mutex_unlock(&list->mutex);
	list->occupied = !ol_list_empty(&list->sleepers);
	ol_progress_remove_listener(list->progress);
	if (!--list->progress->sleepers && list->progress->all_awake)
		list->progress->all_awake(list->progress);
}

void ol_waitlist_signal(struct ol_waitlist *list)
{
	pthread_mutex_lock(&list->mutex);
	ol_list_for_each(node, &list->sleepers)
		eventfd_write(ol_container_of(node, struct ol_sleeper, node)->fd, 1);
	pthread_mutex_unlock(&list->mutex);
}

void ol_waitlist_wake(struct ol_waitlist *list)
{
	ol_waitlist_signal(list);
	while (list->occupied)
		ol_waitlist_leave(list, ol_list_first(&list->sleepers, struct ol_sleeper, node));
}
