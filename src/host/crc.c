#include "host/crc.h"

#include <dlfcn.h>
#include <isa-l/crc.h>

static __typeof__(crc32_gzip_refl) *_Atomic isal_crc;

/* What wire/icrc.c calls. It is not exported. */
uint32_t crc32_gzip_refl(uint32_t init_crc, const unsigned char *buf, uint64_t len)
{
	return isal_crc(init_crc, buf, len);
}

int crc_load(struct refusal *why)
{
	if (isal_crc)
		return 0;

	void *library = dlopen("libisal.so.2", RTLD_NOW | RTLD_LOCAL);

	isal_crc = library ? dlsym(library, "crc32_gzip_refl") : NULL;
	return isal_crc ? 0 : refuse(why, ELIBACC, "--net and --pcap need ISA-L: %s", dlerror());
}
