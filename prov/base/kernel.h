/*
 * Constants of Linux that RHEL 8's headers lack. A kernel without the feature refuses it at run
 * time.
 */
#ifndef OL_BASE_KERNEL_H
#define OL_BASE_KERNEL_H

#include <linux/userfaultfd.h>
#include <netinet/udp.h>

#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

#endif
