/* Verbs faults inside a runtime that has its own use for SIGSEGV: a sanitizer, or a JVM. */
#include "guard/mishap.h"

#include <stdio.h>

__attribute__((visibility("default"))) void Java_Faults_haveMishaps(void);

void Java_Faults_haveMishaps(void)
{
	for (unsigned variant = 0; variant < 2 * DAMAGE_KINDS; variant++)
		mishap_check(&(struct mishap){ IBV_WR_SEND, .at_responder = variant & 1,
					       .damage = variant / 2, .length = 70000 });
}

/* The sanitizer must report the fault at the end, and nothing before it. */
int main(void)
{
	struct fragile memory = fragile_create(1);

	Java_Faults_haveMishaps();
	fprintf(stderr, "survived\n");
	fragile_spoil(&memory, 0, DAMAGE_PROTECTED);
	return *(volatile uint8_t *)memory.bytes;
}
