/* Declaring a test. Each file of tests is a group, and any failed assertion ends its process. */
#ifndef API_TEST_H
#define API_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <rdma/fi_ext_onload.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum {
	PLAIN = 0,
	SILENT = 1 << 0,  /* moves nothing over a link, so one progress setting is enough */
	ALONE = 1 << 1,	  /* forks or changes settings, so it needs a process of its own */
	ENGINE = 1 << 2,  /* only with FI_ONLOAD_PROGRESS=onload */
	CALLER = 1 << 3,  /* only with FI_ONLOAD_PROGRESS=caller */
	KEYS = 1 << 4,	  /* on a verbs link, runs again with keys chosen by the caller */
	NOT_SHM = 1 << 5, /* these five leave out a link */
	NOT_RC = 1 << 6,
	NOT_UD = 1 << 7,
	NOT_UDP = 1 << 8,
	NOT_TCP = 1 << 9,
	HEAVY = 1 << 10,   /* too slow for a sanitizer, or to run under each libfabric */
	NO_LINK = 1 << 11, /* under both progress settings, yet this process may use no link */
	/* Only on the software ConnectX, and as root, who may lock any amount. */
	CONNECTX = 1 << 12,
	NOT_IP = NOT_UDP | NOT_TCP,
	NOT_VERBS = NOT_RC | NOT_UD,
	RC_ONLY = NOT_SHM | NOT_UD | NOT_IP,
	UDP_ONLY = NOT_SHM | NOT_VERBS | NOT_TCP,
	PACKETS = NOT_SHM | NOT_RC,
};

/* What this run was asked to test. */
extern struct configuration {
	const char *link_name;
	enum fi_onload_link link;
	bool verbs;
	bool ip;
	bool engine;
	bool caller_keys;
} configuration;

extern const char *const link_names[FI_ONLOAD_LINK_COUNT];

void add_test(const char *file, const char *name, void (*body)(void), unsigned traits);

#define TEST(name, traits)                                                                         \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void add_##name(void)                                  \
	{                                                                                          \
		add_test(__FILE__, #name, name, traits);                                           \
	}                                                                                          \
	static void name(void)

/* Notes the place, so that a hang or a failure inside a helper can be traced to its test. */
void mark(const char *file, int line);
#define HERE(call) (mark(__FILE__, __LINE__), (call))

/* Forgets what the provider has said so far. */
void forget_messages(void);
const char *recent_messages(void);

/* Since then it must have said exactly one thing, which holds `word` in upper or lower case. */
void assert_one_message(const char *word);

void assert_code(long result, long code);

#define OK(call) assert_code(HERE(call), 0)
#define GIVES(call, code) assert_code(HERE(call), code)
#define REFUSED(call, code, word) (forget_messages(), GIVES(call, code), assert_one_message(word))

#endif
