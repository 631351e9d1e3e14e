/* Triggered operations and deferred work. Whoever holds the baton starts them, the engine too. */
#ifndef OL_API_TRIGGER_H
#define OL_API_TRIGGER_H

#include <rdma/fi_trigger.h>

#include "api/endpoint.h"

/* Without the baton. The request is bound, and its context is a struct fi_triggered_context. */
int ol_trigger_submit(struct ol_endpoint *endpoint, const struct ol_request *request);
int ol_work_queue(struct ol_domain *domain, struct fi_deferred_work *work);
int ol_work_cancel(struct ol_domain *domain, const struct fi_deferred_work *work);
/* Cancels the work that waits for the same counter as `like`; all of it if that is NULL. */
int ol_work_flush(struct ol_domain *domain, const struct fi_deferred_work *like);
/* For a counter that is closing: drops the work that names it, and stops reports to it. */
void ol_triggers_forget_counter(struct ol_domain *domain, const struct ol_counter *counter);

/* With the baton. */
bool ol_trigger_cancel(struct ol_endpoint *endpoint, const void *context);
void ol_triggers_forget_endpoint(struct ol_endpoint *endpoint);

#endif
