/*
 * An access is an ordinary function, called by guard_call(). That saves the callee-saved registers
 * on the stack and leaves the stack pointer in a thread-local variable. On a fault the handler
 * makes the thread resume where the access would have returned, with that stack pointer and a
 * cause for a result.
 */
#include "host/guard.h"

#include "host/guard_signals.h"
#include "host/habit.h"
#include "host/next.h"

#include <pthread.h>
#include <string.h>

/*
 * An access uses less stack than this, and the kernel's signal frame alone takes more. That tells a
 * fault of the access from a fault in a handler of the program's that interrupted it.
 */
#define ACCESS_STACK_MAX 1024

enum cause guard_call(void *to, const void *from, size_t length, access_function *access,
		      uintptr_t *frame);
void guard_resume(void);

/* Copying one word needs no frame. The linker gathers a table of where each goes on a fault. */
struct fixup {
	int32_t access, failure; /* each from its own address */
};

#pragma GCC visibility push(hidden)
extern const struct fixup first_fixup[] __asm__("__start_guard_fixups");
extern const struct fixup end_of_fixups[] __asm__("__stop_guard_fixups");
#pragma GCC visibility pop

#define FIXED_UP(instruction)                \
	"1: " instruction "\n"               \
	".pushsection guard_fixups, \"a\"\n" \
	".balign 4\n"                        \
	".long 1b - ., %l[failure] - .\n"    \
	".popsection\n"

#if defined(__x86_64__)

#define PUSH(reg) "push %" #reg "; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %" #reg ", 0\n"
#define POP(reg) "pop %" #reg "; .cfi_adjust_cfa_offset -8; .cfi_restore %" #reg "\n"

/* clang-format off */
#define GUARD_CALL_BODY                                                 \
	PUSH(rbp) PUSH(rbx) PUSH(r12) PUSH(r13) PUSH(r14) PUSH(r15)     \
	PUSH(r8)                                                        \
	"mov %rsp, (%r8)\n"                                             \
	"call *%rcx\n"                                                  \
	"xor %eax, %eax\n"                                              \
	"guard_resume:\n"                                               \
	POP(r8)                                                         \
	"movq $0, (%r8)\n"                                              \
	POP(r15) POP(r14) POP(r13) POP(r12) POP(rbx) POP(rbp)           \
	"ret\n"
/* clang-format on */

#define COPY_WORD FIXED_UP("mov (%[from]), %%rax") FIXED_UP("mov %%rax, (%[to])")
#define STORE_WORD FIXED_UP("mov %[word], (%[to])")
#define WORD_REGISTER "rax"

#define CONTEXT_PC(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define CONTEXT_SP(context) ((context)->uc_mcontext.gregs[REG_RSP])
#define CONTEXT_RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])

#elif defined(__aarch64__)

#define PUSH(a, b)                                                     \
	"stp " #a ", " #b ", [sp, #-16]!\n.cfi_adjust_cfa_offset 16\n" \
	".cfi_rel_offset " #a ", 0\n.cfi_rel_offset " #b ", 8\n"
#define POP(a, b)                                                     \
	"ldp " #a ", " #b ", [sp], #16\n.cfi_adjust_cfa_offset -16\n" \
	".cfi_restore " #a "\n.cfi_restore " #b "\n"

/* d8 to d15 are callee-saved too, but no access has a use for them. */
/* clang-format off */
#define GUARD_CALL_BODY                                                 \
	PUSH(x29, x30) PUSH(x19, x20) PUSH(x21, x22) PUSH(x23, x24)     \
	PUSH(x25, x26) PUSH(x27, x28) PUSH(x4, x5)                      \
	"mov x5, sp\n"                                                  \
	"str x5, [x4]\n"                                                \
	"blr x3\n"                                                      \
	"mov w0, #0\n"                                                  \
	"guard_resume:\n"                                               \
	POP(x4, x5)                                                     \
	"str xzr, [x4]\n"                                               \
	POP(x27, x28) POP(x25, x26) POP(x23, x24) POP(x21, x22)         \
	POP(x19, x20) POP(x29, x30)                                     \
	"ret\n"
/* clang-format on */

#define COPY_WORD FIXED_UP("ldr x9, [%[from]]") FIXED_UP("stlr x9, [%[to]]")
#define STORE_WORD FIXED_UP("str %[word], [%[to]]")
#define WORD_REGISTER "x9"

#define CONTEXT_PC(context) ((context)->uc_mcontext.pc)
#define CONTEXT_SP(context) ((context)->uc_mcontext.sp)
#define CONTEXT_RESULT(context) ((context)->uc_mcontext.regs[0])

#else
#error "verbatim runs on x86-64 and aarch64"
#endif

__asm__(".pushsection .text\n"
	".globl guard_call, guard_resume\n"
	".hidden guard_call, guard_resume\n"
	".type guard_call, %function\n"
	".p2align 6\n"
	"guard_call:\n"
	".cfi_startproc\n" GUARD_CALL_BODY ".cfi_endproc\n"
	".size guard_call, . - guard_call\n"
	".popsection");

_Static_assert(CAUSE_NONE == 0, "guard_call() returns 0 after an access that did not fault");

/* The stack pointer of guard_call() while this thread is in it, or 0. */
static THREAD_LOCAL uintptr_t frame;
static THREAD_LOCAL struct habit copying, placing;
static access_function *plain_memcpy = memcpy;

static uintptr_t target_of(const int32_t *offset)
{
	return (uintptr_t)offset + *offset;
}

static bool recover(int number, ucontext_t *context)
{
	for (const struct fixup *fixup = first_fixup; fixup < end_of_fixups; fixup++) {
		if ((uintptr_t)CONTEXT_PC(context) == target_of(&fixup->access)) {
			CONTEXT_PC(context) = (intptr_t)target_of(&fixup->failure);
			return true;
		}
	}
	if (!frame || frame - (uintptr_t)CONTEXT_SP(context) > ACCESS_STACK_MAX)
		return false;
	CONTEXT_SP(context) = (intptr_t)frame;
	CONTEXT_PC(context) = (intptr_t)guard_resume;
	CONTEXT_RESULT(context) = number == SIGSEGV ? CAUSE_MEMORY_UNMAPPED : CAUSE_MEMORY_FAILED;
	return true;
}

static void install(void)
{
	plain_memcpy = next_in_libc("memcpy");
	guard_take_signals(recover);
}

void guard_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
}

static COLD enum cause first_guarded(void *to, const void *from, size_t length,
				     access_function *access)
{
	guard_borrow_signals();
	return guard_call(to, from, length, access, &frame);
}

static inline enum cause guarded(void *to, const void *from, size_t length, access_function *access)
{
	if (unlikely(!guard_thread_is_ready))
		return first_guarded(to, from, length, access);
	return guard_call(to, from, length, access, &frame);
}

static inline enum cause copy_by(access_function *bulk, void *to, const void *from, size_t length)
{
	return guarded(to, from, length, length < BULK_COPY_MIN ? plain_memcpy : bulk);
}

/*
 * Flags, counters and the results of atomics are one word, which is stored with release order.
 * After a fault the caller goes the long way, and so finds the cause.
 */
static inline bool copy_one_word(void *to, const void *from, size_t length)
{
	if (length != sizeof(uint64_t) || (uintptr_t)to % sizeof(uint64_t) ||
	    unlikely(!guard_thread_is_ready))
		return false;
	__asm__ goto(COPY_WORD
		     :
		     : [to] "r"(to), [from] "r"(from)
		     : WORD_REGISTER, "memory"
		     : failure);
	return true;
failure:
	return false;
}

static COLD bool store_first_word(void *to, uint64_t word)
{
	return !first_guarded(to, &word, sizeof(word), plain_memcpy);
}

bool guard_store(void *to, uint64_t word)
{
	if (unlikely(!guard_thread_is_ready))
		return store_first_word(to, word);
	__asm__ goto(STORE_WORD : : [to] "r"(to), [word] "r"(word) : "memory" : failure);
	return true;
failure:
	return false;
}

enum cause guard_copy_string(void *to, const void *from, size_t length)
{
	return copy_by(copy_string, to, from, length);
}

enum cause guard_copy_vector(void *to, const void *from, size_t length)
{
	return copy_by(copy_vector, to, from, length);
}

enum cause guard_copy_streaming(void *to, const void *from, size_t length)
{
	return copy_by((uintptr_t)to % CACHE_LINE ? copy_vector : copy_streaming, to, from, length);
}

static OUT_OF_LINE enum cause copy_by_habit(struct habit *habit, void *to, const void *from,
					    size_t length)
{
	access_function *const ways[] = { [WAY_STRING] = copy_string, [WAY_VECTOR] = copy_vector };
	enum cause cause = guarded(to, from, length, ways[habit_begin(habit)]);

	habit_end(habit, length, ARRAY_SIZE(ways));
	return cause;
}

enum cause guard_copy(void *to, const void *from, size_t length)
{
	if (copy_one_word(to, from, length))
		return CAUSE_NONE;
	if (length >= BULK_COPY_MIN)
		return copy_by_habit(&copying, to, from, length);
	return guarded(to, from, length, plain_memcpy);
}

/* Replaces some bytes of an aligned word at one stroke, and keeps the rest as others write them. */
static UNSANITIZED void merge_into_word(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t offset = (uintptr_t)to % sizeof(uint64_t);
	uint64_t *word = (uint64_t *)(to - offset);
	uint64_t old = __atomic_load_n(word, __ATOMIC_RELAXED);
	uint64_t bits = 0, mask = 0;

	_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "byte 0 is the lowest");
	for (size_t i = 0; i < length; i++) {
		bits |= (uint64_t)from[i] << 8 * (offset + i);
		mask |= UINT64_C(0xff) << 8 * (offset + i);
	}
	while (!__atomic_compare_exchange_n(word, &old, (old & ~mask) | bits, true,
					    __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		;
}

#define STORE_RELEASE(type, to, from)                                                      \
	do {                                                                               \
		typedef __typeof__(type) __attribute__((aligned(1), may_alias)) unaligned; \
		__atomic_store_n((__typeof__(type) *)(to), *(const unaligned *)(from),     \
				 __ATOMIC_RELEASE);                                        \
	} while (0)

/* One release store of 1 to 8 bytes that lie within an aligned word. */
static inline UNSANITIZED void *store_whole(void *to, const void *from, size_t length)
{
	if (likely(length == 8))
		STORE_RELEASE(uint64_t, to, from);
	else if (length == 4 && (uintptr_t)to % 4 == 0)
		STORE_RELEASE(uint32_t, to, from);
	else if (length == 2 && (uintptr_t)to % 2 == 0)
		STORE_RELEASE(uint16_t, to, from);
	else if (length == 1)
		STORE_RELEASE(uint8_t, to, from);
	else
		merge_into_word(to, from, length);
	return to;
}

/* The bytes from the start of the range's final aligned word to the end of the range. */
static inline size_t final_word_bytes(const void *to, size_t length)
{
	return ((uintptr_t)to + length - 1) % sizeof(uint64_t) + 1;
}

static UNSANITIZED void *copy_then_store(void *to, const void *from, size_t length)
{
	size_t tail = final_word_bytes(to, length), body = length - tail;

	plain_memcpy(to, from, body);
	return store_whole((char *)to + body, (const char *)from + body, tail);
}

static inline enum cause place_small(void *to, const void *from, size_t length)
{
	return guarded(to, from, length,
		       length <= final_word_bytes(to, length) ? store_whole : copy_then_store);
}

/* The bulk goes in whole cache lines, for the string instruction's sake. */
static OUT_OF_LINE enum cause place_bulk(char *to, const char *from, size_t length)
{
	size_t rest = ((uintptr_t)to + length - 1) % CACHE_LINE + 1, bulk = length - rest;

	return copy_by_habit(&placing, to, from, bulk) ?: place_small(to + bulk, from + bulk, rest);
}

enum cause guard_place(void *to, const void *from, size_t length)
{
	if (copy_one_word(to, from, length) || unlikely(!length))
		return CAUSE_NONE;
	if (length >= BULK_COPY_MIN + CACHE_LINE)
		return place_bulk(to, from, length);
	return place_small(to, from, length);
}

struct atomic_access {
	const struct packet_header *request;
	uint64_t *original;
};

static UNSANITIZED void *run_atomic(void *to, const void *argument, size_t length)
{
	const struct atomic_access *access = argument;
	const struct packet_header *request = access->request;
	uint64_t *word = to, value = request->compare;

	if (request->operation == OP_FETCH_ADD)
		value = __atomic_fetch_add(word, request->swap_add, __ATOMIC_SEQ_CST);
	else
		__atomic_compare_exchange_n(word, &value, request->swap_add, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	*access->original = value;
	return to;
}

enum cause guard_atomic(uint64_t *word, const struct packet_header *request, uint64_t *original)
{
	return guarded(word, &(struct atomic_access){ request, original }, sizeof(*word),
		       run_atomic);
}

enum cause guard_access(void *to, const void *from, size_t length, access_function *access)
{
	return guarded(to, from, length, access);
}
