#include "host/check/symbols.h"

#include "host/library.h"
#include "host/next.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

/* libdw takes hundreds of KiB, and the caller may be a coroutine. */
#define OWN_STACK_SIZE (2 << 20)
/* How libc's callers of main() begin. A stripped program has no name for main() itself. */
#define BEFORE_MAIN "__libc_start_"

/* clang-format off */
#define LIBDW(use)                                                                          \
	use(dwfl_begin) use(dwfl_end) use(dwfl_report_end) use(dwfl_linux_proc_report)      \
	use(dwfl_linux_proc_find_elf) use(dwfl_build_id_find_debuginfo)                     \
	use(dwfl_addrmodule) use(dwfl_module_info) use(dwfl_module_addrname)                \
	use(dwfl_module_getelf) use(dwfl_module_addrdie) use(dwfl_module_nextcu)                                    \
	use(dwarf_haspc) use(dwarf_getsrc_die) use(dwarf_linesrc) use(dwarf_lineno)         \
	use(dwarf_child) use(dwarf_siblingof) use(dwarf_tag) use(dwarf_diename)             \
	use(dwarf_attr) use(dwarf_formudata) use(dwarf_getsrcfiles) use(dwarf_filesrc)
/* clang-format on */

DEFINE_LIBRARY(dw, "libdw.so.1", LIBDW);

/* A C++ program brings it. */
static char *(*_Atomic demangle)(const char *symbol, char *buffer, size_t *size, int *status);
/* libc's, since AddressSanitizer's prints a warning. */
static __typeof__(swapcontext) *_Atomic switch_stack;

int symbols_load(struct refusal *why)
{
	demangle = dlsym(RTLD_DEFAULT, "__cxa_demangle");
	if (!demangle)
		dlerror();
	switch_stack = next_in_libc("swapcontext");
	return dw_load("--check needs libdw, of elfutils", why);
}

struct printer {
	FILE *out;
	const struct frames *frames;
	unsigned depth;
	bool has_reached_main;
};

/* Where a call is. The file is NULL without debug information. */
struct place {
	const char *file;
	int line;
	const char *module;
	uintptr_t offset;
};

static bool is_mangled(const char *symbol)
{
	return symbol && !strncmp(symbol, "_Z", 2);
}

static void print_call(struct printer *printer, const char *function, const struct place *place)
{
	if (function && !strncmp(function, BEFORE_MAIN, strlen(BEFORE_MAIN))) {
		printer->has_reached_main = true;
		return;
	}

	char *readable =
		demangle && is_mangled(function) ? demangle(function, NULL, NULL, NULL) : NULL;

	fprintf(printer->out, "\n    #%u %s", printer->depth++, readable ?: function ?: "?");
	if (place->file)
		fprintf(printer->out, " %s:%d", place->file, place->line);
	else
		fprintf(printer->out, " (%s+%#" PRIxPTR ")", place->module, place->offset);
	printer->has_reached_main = function && !strcmp(function, "main");
	free(readable);
}

/* clang leaves out the index that the quick way needs. */
static Dwarf_Die *find_unit(Dwfl_Module *module, uintptr_t address, Dwarf_Addr *bias)
{
	Dwarf_Die *unit = dw.dwfl_module_addrdie(module, address, bias);

	if (unit && dw.dwarf_haspc(unit, address - *bias) > 0)
		return unit;
	for (unit = NULL; (unit = dw.dwfl_module_nextcu(module, unit, bias));) {
		if (dw.dwarf_haspc(unit, address - *bias) > 0)
			break;
	}
	return unit;
}

#define MAX_SCOPES 32

/* The function around @address and the calls inlined there, outermost first. */
static unsigned find_functions(Dwarf_Die *unit, Dwarf_Addr address, Dwarf_Die found[MAX_SCOPES])
{
	unsigned count = 0;
	Dwarf_Die scope;
	int has_ended = dw.dwarf_child(unit, &scope);

	while (!has_ended && count < MAX_SCOPES) {
		int tag = dw.dwarf_tag(&scope);

		if (dw.dwarf_haspc(&scope, address) <= 0) {
			has_ended = dw.dwarf_siblingof(&scope, &scope);
			continue;
		}
		if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine)
			found[count++] = scope;
		has_ended = dw.dwarf_child(&scope, &scope);
	}
	return count;
}

static void move_to_caller(Dwarf_Die *unit, Dwarf_Die *inlined, struct place *place)
{
	Dwarf_Word file = 0, line = 0;
	Dwarf_Attribute attribute;
	Dwarf_Files *files = NULL;

	dw.dwarf_formudata(dw.dwarf_attr(inlined, DW_AT_call_file, &attribute), &file);
	dw.dwarf_formudata(dw.dwarf_attr(inlined, DW_AT_call_line, &attribute), &line);
	dw.dwarf_getsrcfiles(unit, &files, NULL);
	place->file = dw.dwarf_filesrc(files, file, NULL, NULL);
	place->line = (int)line;
}

static void print_frame(struct printer *printer, Dwfl *process, uintptr_t address)
{
	Dwfl_Module *module = dw.dwfl_addrmodule(process, address);
	Dwarf_Addr bias = 0;
	const char *path = dw.dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
	bool has_file = dw.dwfl_module_getelf(module, &bias);
	struct place place = { .module = has_file ? basename(path) : "", .offset = address - bias };
	Dwarf_Die *unit = module ? find_unit(module, address, &bias) : NULL;
	const char *symbol = module ? dw.dwfl_module_addrname(module, address) : NULL;
	Dwarf_Die functions[MAX_SCOPES];
	unsigned count = 0;

	if (unit) {
		Dwarf_Line *line = dw.dwarf_getsrc_die(unit, address - bias);

		place.file = dw.dwarf_linesrc(line, NULL, NULL);
		dw.dwarf_lineno(line, &place.line);
		count = find_functions(unit, address - bias, functions);
	}
	for (; count > 1; count--) {
		print_call(printer, dw.dwarf_diename(&functions[count - 1]), &place);
		move_to_caller(unit, &functions[count - 1], &place);
	}
	/* A C++ symbol says more than the plain name, and the optimiser's "f.isra.0" less. */
	if (count && !is_mangled(symbol))
		symbol = dw.dwarf_diename(functions) ?: symbol;
	print_call(printer, symbol, &place);
}

/* makecontext() passes only ints. */
static _Thread_local struct printer *current;

static void print_frames(void)
{
	/* The standard search would also ask a debuginfod server. */
	const Dwfl_Callbacks callbacks = { dw.dwfl_linux_proc_find_elf,
					   dw.dwfl_build_id_find_debuginfo };
	struct printer *printer = current;
	Dwfl *process = dw.dwfl_begin(&callbacks);

	if (process) {
		dw.dwfl_linux_proc_report(process, getpid());
		dw.dwfl_report_end(process, NULL, NULL);
	}
	/* The byte before a return address is of the call. */
	for (unsigned i = 0; i < printer->frames->count && !printer->has_reached_main; i++)
		print_frame(printer, process, printer->frames->returns[i] - 1);
	dw.dwfl_end(process);
}

void symbols_print(FILE *out, const struct frames *frames)
{
	struct printer printer = { out, frames };
	struct detour {
		ucontext_t there, back;
		char stack[OWN_STACK_SIZE];
	} *detour = malloc(sizeof(*detour));

	if (detour && !getcontext(&detour->there)) {
		detour->there.uc_stack =
			(stack_t){ .ss_sp = detour->stack, .ss_size = OWN_STACK_SIZE };
		detour->there.uc_link = &detour->back;
		makecontext(&detour->there, print_frames, 0);
		current = &printer;
		switch_stack(&detour->back, &detour->there);
		current = NULL;
	}
	free(detour);
}
