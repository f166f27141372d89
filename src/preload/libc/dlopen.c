/*
 * A program that opens libibverbs by name gets this library.
 *
 * glibc takes the caller's RUNPATH, $ORIGIN and namespace from the return address, so the wrapper
 * has to jump to dlopen(), not call it. C cannot promise that.
 */
#include "host/next.h"

#include <dlfcn.h>
#include <string.h>

#define STOCK_NAME "libibverbs.so"

/* Changes *@file if need be, and returns where to jump. */
void *dlopen_prepare(const char **file);

__attribute__((used)) void *dlopen_prepare(const char **file)
{
	Dl_info self;

	if (*file && !strncmp(basename(*file), STOCK_NAME, strlen(STOCK_NAME)) &&
	    dladdr(dlopen_prepare, &self))
		*file = self.dli_fname;
	return NEXT(dlopen);
}

#if defined(__x86_64__)
#define DLOPEN_BODY                                   \
	"endbr64\n"                                   \
	"sub $24, %rsp\n.cfi_adjust_cfa_offset 24\n"  \
	"mov %rdi, (%rsp)\n"                          \
	"mov %rsi, 8(%rsp)\n"                         \
	"mov %rsp, %rdi\n"                            \
	"call dlopen_prepare\n"                       \
	"mov (%rsp), %rdi\n"                          \
	"mov 8(%rsp), %rsi\n"                         \
	"add $24, %rsp\n.cfi_adjust_cfa_offset -24\n" \
	"jmp *%rax\n"
#elif defined(__aarch64__)
#define DLOPEN_BODY                                              \
	"hint #34\n" /* bti c */                                 \
	"stp x29, x30, [sp, #-32]!\n.cfi_adjust_cfa_offset 32\n" \
	".cfi_rel_offset x29, 0\n.cfi_rel_offset x30, 8\n"       \
	"stp x0, x1, [sp, #16]\n"                                \
	"add x0, sp, #16\n"                                      \
	"bl dlopen_prepare\n"                                    \
	"mov x16, x0\n"                                          \
	"ldp x0, x1, [sp, #16]\n"                                \
	"ldp x29, x30, [sp], #32\n.cfi_adjust_cfa_offset -32\n"  \
	".cfi_restore x29\n.cfi_restore x30\n"                   \
	"br x16\n"
#endif

__asm__(".pushsection .text\n"
	".globl dlopen\n"
	".type dlopen, %function\n"
	".p2align 4\n"
	"dlopen:\n"
	".cfi_startproc\n" DLOPEN_BODY ".cfi_endproc\n"
	".size dlopen, . - dlopen\n"
	".popsection");
