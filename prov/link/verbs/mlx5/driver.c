#include "link/verbs/mlx5/driver.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "link/verbs/mlx5/barrier.h"

struct ol_mlx5 *ol_mlx5_open(struct ibv_context *context)
{
	/*
	 * libibverbs has loaded the driver already, and any other copy would not know its objects.
	 */
	void *library =
		OL_HAS_DEVICE_BARRIERS ? dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD) : NULL;

	if (!library)
		return NULL;
	__typeof__(mlx5dv_is_supported) *is_supported = dlsym(library, "mlx5dv_is_supported");
	struct ol_mlx5 *mlx5 = is_supported(context->device) ? malloc(sizeof(*mlx5)) : NULL;

	if (!mlx5) {
		dlclose(library);
		return NULL;
	}
	*mlx5 = (struct ol_mlx5){.library = library,
				 .init_obj = dlsym(library, "mlx5dv_init_obj"),
				 .create_cq = dlsym(library, "mlx5dv_create_cq"),
				 .lock = PTHREAD_MUTEX_INITIALIZER};
	return mlx5;
}

void ol_mlx5_close(struct ol_mlx5 *mlx5)
{
	if (!mlx5)
		return;
	while (mlx5->registers) {
		struct ol_mlx5_bf *bf = mlx5->registers;

		mlx5->registers = bf->next;
		free(bf);
	}
	dlclose(mlx5->library);
	free(mlx5);
}

struct ol_mlx5_bf *ol_mlx5_register_of(struct ol_mlx5 *mlx5, const struct mlx5dv_qp *qp)
{
	pthread_mutex_lock(&mlx5->lock);
	struct ol_mlx5_bf *bf = mlx5->registers;

	while (bf && bf->address != qp->bf.reg)
		bf = bf->next;
	if (!bf && (bf = malloc(sizeof(*bf)))) {
		*bf = (struct ol_mlx5_bf){(uintptr_t)qp->bf.reg, qp->bf.size, mlx5->registers,
					  qp->bf.reg};
		mlx5->registers = bf;
	}
	pthread_mutex_unlock(&mlx5->lock);
	return bf;
}
