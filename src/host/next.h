/*
 * NEXT(close)(fd) calls the definition of a libc function that the program would get without us.
 *
 * dlsym() is not safe in a signal handler, and it clears dlerror(), so each use is listed in a
 * section that is resolved when the library loads. Only a call from an earlier constructor resolves
 * its own entry.
 */
#pragma once

#include "base/base.h"

/* Marks a function that stands in for libc's. It is exported without a symbol version. */
#define INTERPOSER __attribute__((visibility("default")))

/* Exports an interposer under a second name, which in libc is the same function too. */
#define INTERPOSER_TWIN(twin, function) __asm__(".globl " #twin "\n.set " #twin ", " #function)

struct next_symbol {
	const char *name;
	void *_Atomic address;
};

void *next_resolve(struct next_symbol *symbol);
/* libc's own definition, whatever allocator or sanitizer stands in front of it. */
void *next_in_libc(const char *name);

#define NEXT(function)                                                                         \
	({                                                                                     \
		static struct next_symbol next_                                                \
			__attribute__((section("next_symbols"), used)) = { #function };        \
		void *address_ = next_.address;                                                \
		(__typeof__(&(function)))(likely(address_) ? address_ : next_resolve(&next_)); \
	})
