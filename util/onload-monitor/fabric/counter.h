/* A port's counters, which may be missing, stuck at their maximum, or reset by somebody else. */
#ifndef ONLOAD_MONITOR_COUNTER_H
#define ONLOAD_MONITOR_COUNTER_H

#include "util/onload-monitor/support.h"

enum counter_name {
	COUNTER_TX_BYTES,
	COUNTER_RX_BYTES,
	COUNTER_TX_PACKETS,
	COUNTER_RX_PACKETS,
	COUNTER_TX_WAIT,
	COUNTER_TX_DISCARDS,
	COUNTER_VL15_DROPPED,
	COUNTER_SYMBOL_ERRORS,
	COUNTER_LINK_RECOVERIES,
	COUNTER_LINK_DOWNED,
	COUNTER_RX_ERRORS,
	COUNTER_REMOTE_ERRORS,
	COUNTER_INTEGRITY_ERRORS,
	COUNTER_BUFFER_OVERRUNS,
	COUNTER_RELAY_ERRORS,
	COUNTER_TX_CONSTRAINT_ERRORS,
	COUNTER_RX_CONSTRAINT_ERRORS,
	SUBNET_COUNTERS,
	/* Only an adapter's driver has these. */
	COUNTER_RETRIES_EXCEEDED = SUBNET_COUNTERS,
	COUNTER_ACK_TIMEOUTS,
	COUNTER_OUT_OF_SEQUENCE,
	COUNTER_CONGESTION_NOTICES,
	COUNTERS,
};

enum counter_meaning {
	MEANS_TRAFFIC,
	MEANS_CONGESTION, /* a sound link with too much to carry */
	MEANS_DAMAGE,	  /* a bad cable, connector or port */
	MEANS_OTHER,	  /* such as packets for a wrong LID or partition */
};

struct counter_type {
	const char *name;
	enum counter_meaning meaning;
	unsigned unit; /* data is counted in 4-byte words */
	unsigned bits; /* in the basic attribute, where it stops at its maximum */
	const char *files[2];
};

extern const struct counter_type counter_types[COUNTERS];
extern const char *const meaning_names[];

struct counter {
	bool known; /* at the latest reading */
	bool saturated;
	uint64_t raw;	/* the last value that was known */
	double read_at; /* steady seconds of that; 0: never */
	double rate;	/* use counter_rate */
};

struct port_counters {
	struct counter each[COUNTERS];
	uint64_t damage; /* errors since the port was last quiet for DAMAGE_HELD_SECONDS */
	double damaged_at;
	uint32_t damaged; /* a bit for each counter that had a part in them */
};

#define DAMAGE_HELD_SECONDS 300

/* Before a reading: every counter that is not then entered is unknown. */
void counters_begin(struct port_counters *counters, double now);

/* Returns by how much the counter grew. */
uint64_t counters_enter(struct port_counters *counters, enum counter_name name, uint64_t raw,
			bool saturated, double now);

bool is_maximum(uint64_t raw, unsigned bits);

/* In bytes or events, and the same per second, which may be UNKNOWN. */
uint64_t counter_value(const struct port_counters *counters, enum counter_name name);
double counter_rate(const struct port_counters *counters, enum counter_name name);

/* The sum of the rates that are known; UNKNOWN if none is. */
double counters_rate_of(const struct port_counters *counters, enum counter_meaning meaning);

#endif
