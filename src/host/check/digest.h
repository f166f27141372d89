/* A checksum that tells whether a buffer has changed. */
#pragma once

#include "base/base.h"

/* Adds the bytes to the uint64_t at @digest. It has the form that guard_access() takes. */
void *digest_add(void *digest, const void *bytes, size_t length);
