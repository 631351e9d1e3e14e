#include "util/onload-monitor/fabric/counter.h"

const char *const meaning_names[] = {"traffic", "congestion", "damage", "other"};

/* The files lie under a port's folder in sysfs; drivers name their own counters differently. */
const struct counter_type counter_types[COUNTERS] = {
	{"tx_bytes", MEANS_TRAFFIC, 4, 32, {"counters/port_xmit_data"}},
	{"rx_bytes", MEANS_TRAFFIC, 4, 32, {"counters/port_rcv_data"}},
	{"tx_packets",
	 MEANS_TRAFFIC,
	 1,
	 32,
	 {"counters/port_xmit_packets", "hw_counters/sent_pkts"}},
	{"rx_packets",
	 MEANS_TRAFFIC,
	 1,
	 32,
	 {"counters/port_rcv_packets", "hw_counters/rcvd_pkts"}},
	{"tx_wait", MEANS_CONGESTION, 1, 32, {"counters/port_xmit_wait"}},
	{"tx_discards", MEANS_CONGESTION, 1, 16, {"counters/port_xmit_discards"}},
	{"vl15_dropped", MEANS_OTHER, 1, 16, {"counters/VL15_dropped"}},
	{"symbol_errors", MEANS_DAMAGE, 1, 16, {"counters/symbol_error"}},
	{"link_recoveries", MEANS_DAMAGE, 1, 8, {"counters/link_error_recovery"}},
	{"link_downed", MEANS_DAMAGE, 1, 8, {"counters/link_downed"}},
	{"rx_errors", MEANS_DAMAGE, 1, 16, {"counters/port_rcv_errors"}},
	{"remote_errors", MEANS_DAMAGE, 1, 16, {"counters/port_rcv_remote_physical_errors"}},
	{"integrity_errors", MEANS_DAMAGE, 1, 4, {"counters/local_link_integrity_errors"}},
	{"buffer_overruns", MEANS_DAMAGE, 1, 4, {"counters/excessive_buffer_overrun_errors"}},
	{"relay_errors", MEANS_OTHER, 1, 16, {"counters/port_rcv_switch_relay_errors"}},
	{"tx_constraint_errors", MEANS_OTHER, 1, 8, {"counters/port_xmit_constraint_errors"}},
	{"rx_constraint_errors", MEANS_OTHER, 1, 8, {"counters/port_rcv_constraint_errors"}},
	{"retries_exceeded",
	 MEANS_DAMAGE,
	 1,
	 64,
	 {"hw_counters/req_transport_retries_exceeded", "hw_counters/retry_exceeded_err"}},
	{"ack_timeouts",
	 MEANS_OTHER,
	 1,
	 64,
	 {"hw_counters/local_ack_timeout_err", "hw_counters/completer_retry_err"}},
	{"out_of_sequence",
	 MEANS_OTHER,
	 1,
	 64,
	 {"hw_counters/out_of_sequence", "hw_counters/out_of_seq_request"}},
	{"congestion_notices", MEANS_CONGESTION, 1, 64, {"hw_counters/rp_cnp_handled"}},
};

void counters_begin(struct port_counters *counters, double now)
{
	for (enum counter_name name = 0; name < COUNTERS; name++)
		counters->each[name].known = false;
	if (now - counters->damaged_at > DAMAGE_HELD_SECONDS) {
		counters->damage = 0;
		counters->damaged = 0;
	}
}

uint64_t counters_enter(struct port_counters *counters, enum counter_name name, uint64_t raw,
			bool saturated, double now)
{
	struct counter *counter = &counters->each[name];
	const bool is_first = counter->read_at <= 0;
	const bool was_reset = raw < counter->raw;
	/* After a reset or at the maximum this is only a lower bound, so there is no rate. */
	const uint64_t growth = is_first ? 0 : raw - (was_reset ? 0 : counter->raw);
	const double rate = (double)growth * counter_types[name].unit / (now - counter->read_at);

	*counter = (struct counter){
		.known = true,
		.saturated = saturated,
		.raw = raw,
		.read_at = now,
		.rate = is_first || was_reset || saturated ? UNKNOWN : rate,
	};
	if (growth && counter_types[name].meaning == MEANS_DAMAGE) {
		counters->damage += growth;
		counters->damaged_at = now;
		counters->damaged |= 1U << name;
	}
	return growth;
}

bool is_maximum(uint64_t raw, unsigned bits)
{
	return raw == UINT64_MAX >> (64 - bits);
}

uint64_t counter_value(const struct port_counters *counters, enum counter_name name)
{
	const unsigned unit = counter_types[name].unit;

	return ol_min(counters->each[name].raw, UINT64_MAX / unit) * unit;
}

double counter_rate(const struct port_counters *counters, enum counter_name name)
{
	return counters->each[name].known ? counters->each[name].rate : UNKNOWN;
}

double counters_rate_of(const struct port_counters *counters, enum counter_meaning meaning)
{
	double sum = UNKNOWN;

	for (enum counter_name name = 0; name < COUNTERS; name++) {
		const double rate = counter_rate(counters, name);

		if (counter_types[name].meaning == meaning && !isnan(rate))
			sum = isnan(sum) ? rate : sum + rate;
	}
	return sum;
}
