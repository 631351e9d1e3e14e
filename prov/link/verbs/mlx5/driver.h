/* What the direct path takes from libmlx5: the places of its queues and doorbells. */
#ifndef OL_LINK_VERBS_MLX5_DRIVER_H
#define OL_LINK_VERBS_MLX5_DRIVER_H

#include <infiniband/mlx5dv.h>
#include <pthread.h>

#include "base/compiler.h"

/* A BlueFlame register: a doorbell that can take a whole request. Queue pairs share them. */
struct ol_mlx5_bf {
	uintptr_t buffer; /* the one of its two that is next */
	uintptr_t size;	  /* of each; 0: it is only a doorbell */
	struct ol_mlx5_bf *next;
	void *address;
};

/* The driver's side of one device context. */
struct ol_mlx5 {
	void *library;
	__typeof__(mlx5dv_init_obj) *init_obj;
	__typeof__(mlx5dv_create_cq) *create_cq;
	pthread_mutex_t lock; /* of `registers` */
	struct ol_mlx5_bf *registers;
};

/* NULL if the device has another driver, or this CPU no direct path. */
struct ol_mlx5 *ol_mlx5_open(struct ibv_context *context);
void ol_mlx5_close(struct ol_mlx5 *mlx5);

/* The one record of a queue pair's register. NULL without memory. */
struct ol_mlx5_bf *ol_mlx5_register_of(struct ol_mlx5 *mlx5, const struct mlx5dv_qp *qp);

#endif
