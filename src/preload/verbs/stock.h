/* The stock libibverbs, which stays loaded beside us. */
#pragma once

#include <infiniband/verbs.h>

/*
 * A safety net for verbs newer than this library, which reach the stock one and look for their
 * operation in verbs_context.priv. This is a priv of that very release in which every operation is
 * "not supported", or NULL if no stock library is loaded.
 */
struct verbs_ex_private *stock_unsupported_operations(struct ibv_device *device);
