#include "host/crc.h"

#include "host/library.h"

#include <isa-l/crc.h>

#define ISAL(use) use(crc32_gzip_refl)

DEFINE_LIBRARY(isal, "libisal.so.2", ISAL);

/* What wire/icrc.c calls. It is not exported. */
uint32_t crc32_gzip_refl(uint32_t init_crc, const unsigned char *buf, uint64_t len)
{
	return isal.crc32_gzip_refl(init_crc, buf, len);
}

int crc_load(struct refusal *why)
{
	return isal_load("--net and --pcap need ISA-L", why);
}
