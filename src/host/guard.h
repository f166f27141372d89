/* Access to the program's memory that gives an error where it would have given a signal. */
#pragma once

#include "nic/cause.h"
#include "wire/packet.h"

/* Installs the SIGSEGV and SIGBUS handlers, which chain to the program's. Idempotent. */
void guard_install(void);

/* These are nic_ops.copy, place and atomic. SIGSEGV is "unmapped" and SIGBUS is "failed". */
enum cause guard_copy(void *to, const void *from, size_t length);
enum cause guard_place(void *to, const void *from, size_t length);
enum cause guard_atomic(uint64_t *word, const struct packet_header *request, uint64_t *original);

/* One word, aligned or not, in one store that has no order. False after a fault. */
bool guard_store(void *to, uint64_t word);

/* The result is ignored; the type is memcpy()'s. It may use 1 KiB of stack, and no sanitizer. */
typedef void *access_function(void *to, const void *from, size_t length);

enum cause guard_access(void *to, const void *from, size_t length, access_function *access);

/* guard_copy() in each of the ways of copy.h. */
enum cause guard_copy_string(void *to, const void *from, size_t length);
enum cause guard_copy_vector(void *to, const void *from, size_t length);
enum cause guard_copy_streaming(void *to, const void *from, size_t length);
