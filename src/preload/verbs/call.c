#include "preload/verbs/call.h"

#include "host/explain/explain.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

int verb_failed(int error, const struct refusal *why, const char *call_format, ...)
{
	char call[160];
	va_list arguments;

	va_start(arguments, call_format);
	vsnprintf(call, sizeof(call), call_format, arguments);
	va_end(arguments);
	explain_call("%s: %s: %s", call, strerrorname_np(error), why->text);
	errno = error;
	return error;
}

int check_bits(const char *name, uint64_t bits, uint64_t known, int error, struct refusal *why)
{
	if (bits & ~known)
		return refuse(why, error, "%s has the bits %#" PRIx64 ", which are not supported",
			      name, bits & ~known);
	return 0;
}

void copy_out(void *to, size_t to_size, const void *from, size_t from_size)
{
	memset(to, 0, to_size);
	memcpy(to, from, MIN(to_size, from_size));
}
