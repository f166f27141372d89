/* What every entry point of the verbs interface needs: to be exported, and to say why it failed. */
#pragma once

#include "base/refusal.h"

#include <infiniband/verbs.h>

/* symbols.map gives each exported verb its version. */
#define EXPORT __attribute__((visibility("default")))
/*
 * For a verb that only some releases of <infiniband/verbs.h> declare, or that they hide behind a
 * macro: it is defined under a name of ours, with types of ours.
 */
#define EXPORT_AS(symbol) __asm__(#symbol) EXPORT

/*
 * Logs "CALL: ERRNO: WHY", sets errno to @error and returns it. The format gives the call, with
 * the arguments that identify it: "ibv_modify_qp(QP 0x1a4, INIT -> RTR)".
 */
int verb_failed(int error, const struct refusal *why, const char *call_format, ...) COLD
	PRINTF_LIKE(3);

/* The result of a verb that returns an errno, and of a failed one that returns a pointer. */
#define verb_result(error, why, ...) (unlikely(error) ? verb_failed(error, why, __VA_ARGS__) : 0)
#define verb_failed_null(...) (verb_failed(__VA_ARGS__), NULL)

/* Refuses with @error if @bits has any beyond @known. @name is what the program calls the field. */
int check_bits(const char *name, uint64_t bits, uint64_t known, int error, struct refusal *why);

/* Fills a struct of the caller's, which may be older or newer than ours. */
void copy_out(void *to, size_t to_size, const void *from, size_t from_size);
