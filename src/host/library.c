#include "host/library.h"

#include <dlfcn.h>

/* Threads that race here store the same addresses. */
int library_load(const char *file, const char *const *symbols, void **addresses, const char *need,
		 struct refusal *why)
{
	void *library = NULL;

	for (; *symbols; symbols++, addresses++) {
		if (__atomic_load_n(addresses, __ATOMIC_ACQUIRE))
			continue;
		library = library ?: dlopen(file, RTLD_NOW | RTLD_LOCAL);

		void *address = library ? dlsym(library, *symbols) : NULL;

		if (!address)
			return refuse(why, ELIBACC, "%s: %s", need, dlerror());
		__atomic_store_n(addresses, address, __ATOMIC_RELEASE);
	}
	return 0;
}
