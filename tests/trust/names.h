/* The abstract socket names of host/registry.h, from the outside. None has its leading zero. */
#pragma once

#include "base/base.h"

struct names {
	unsigned count;
	char at[32][108];
};

/* Those of the network namespace's listeners that contain @part. */
struct names names_list(const char *part);
/* A name on our fabric, or on all of them if @name begins with '*'. Good until the next call. */
const char *name_make(const char *name, uint32_t member);

/* Each gives a stream socket. The second gives -1 if the backlog is full. */
int name_bind(const char *name);
int name_listen(const char *name, int backlog);
int name_connect(const char *name);
