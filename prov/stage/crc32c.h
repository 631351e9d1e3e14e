/* CRC32C, the Castagnoli polynomial as iSCSI uses it. Any thread. */
#ifndef OL_STAGE_CRC32C_H
#define OL_STAGE_CRC32C_H

#include "base/compiler.h"

/* Uses the CPU's instruction where there is one. */
uint32_t ol_crc32c(const void *data, size_t length);

uint32_t ol_crc32c_portable(const void *data, size_t length);

#endif
