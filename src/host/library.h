/* A library that is loaded only when an option asks for it. */
#pragma once

#include "base/refusal.h"

/* Fills @addresses from @symbols, which ends with NULL. @need opens the refusal. */
int library_load(const char *file, const char *const *symbols, void **addresses, const char *need,
		 struct refusal *why);

#define LIBRARY_MEMBER(symbol) __typeof__(symbol) *(symbol);
#define LIBRARY_NAME(symbol) #symbol,

/*
 * Defines NAME_load(need, why), after which NAME.function() can be called. @functions is a macro
 * that applies its argument to the name of each.
 */
#define DEFINE_LIBRARY(name, file, functions)                                          \
	static union {                                                                 \
		struct {                                                               \
			functions(LIBRARY_MEMBER)                                      \
		};                                                                     \
		void *addresses[sizeof((const char *[]){ functions(LIBRARY_NAME) }) /  \
				sizeof(char *)];                                       \
	}(name);                                                                       \
	static int name##_load(const char *need, struct refusal *why)                  \
	{                                                                              \
		static const char *const symbols[] = { functions(LIBRARY_NAME) NULL }; \
                                                                                       \
		return library_load(file, symbols, (name).addresses, need, why);       \
	}                                                                              \
	struct name##_wants_a_semicolon
