#include "host/next.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/lib-names.h>

/* The linker marks both ends of a section. */
extern struct next_symbol first_symbol[] __asm__("__start_next_symbols")
	__attribute__((visibility("hidden")));
extern struct next_symbol end_of_symbols[] __asm__("__stop_next_symbols")
	__attribute__((visibility("hidden")));

void *next_resolve(struct next_symbol *symbol)
{
	int saved_errno = errno;
	void *address = dlsym(RTLD_NEXT, symbol->name);

	symbol->address = address;
	errno = saved_errno;
	return address;
}

void *next_in_libc(const char *name)
{
	return dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name);
}

__attribute__((constructor)) static void resolve_all(void)
{
	for (struct next_symbol *symbol = first_symbol; symbol < end_of_symbols; symbol++)
		next_resolve(symbol);
}
