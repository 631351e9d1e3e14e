#include "proto/cm/ask.h"

#include "proto/cm/death.h"
#include "proto/cm/ports.h"
#include "proto/core/failure.h"

int ol_paths_ask(struct ol_peer *peer, enum ol_link_kind kind, ol_pairs pairs, ol_pairs sure,
		 struct ol_cm_msg *hello)
{
	int outcome = -FI_EHOSTUNREACH;

	for (; pairs; pairs &= pairs - 1) {
		const struct ol_path path = ol_path_among(kind, pairs);
		const struct ol_name to = ol_path_name(peer, path);
		const int result =
			(ol_pair_of(path) & sure) || ol_ports_take_turn(peer->ep, path, &to)
				? ol_path_send(peer, path, hello, NULL)
				: 0;

		if (result == -FI_ECONNREFUSED && ol_death_by_refusal(peer, path)) {
			ol_conn_fail(&peer->conn, FI_ECONNREFUSED,
				     "its host says that its port is closed");
			return result;
		}
		if (outcome)
			outcome = result == -FI_ECONNREFUSED ? 0 : result;
	}
	return outcome;
}
