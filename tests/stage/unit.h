/* cmocka, after the headers that it expects. */
#ifndef TESTS_STAGE_UNIT_H
#define TESTS_STAGE_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#endif
