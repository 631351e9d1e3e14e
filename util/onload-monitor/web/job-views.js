// The views of jobs, of a job and of a rank.
import { ask } from "./api.js";
import { TRAFFIC, heatMap, historyChart, sizeChart } from "./charts.js";
import { facts, fill, link, make, note } from "./dom.js";
import { UNKNOWN, bytes, count, duration, index, moment, rate, share, words } from "./format.js";
import { filterBox, panel, table } from "./panel.js";
import { activityState, alertTable, isCurrent, jobLink, jobParameters, jobTable, nodeLink, portColumns, portCount, rankTable, rateColumns, trafficColumns } from "./tables.js";

/** @returns {View} */
export function jobsView() {
	const filter = filterBox("Find a job or user");
	const [running, ended, earlier] = [panel("Running", "", filter), panel("Ended just now", "", filter), panel("Ended earlier", "", filter)];
	return {
		parts: [make("div", { className: "controls" }, make("h1", {}, "Jobs"), filter.element), running.element, ended.element, earlier.element],
		async refresh() {
			const [{ jobs, past, page }, status] = await Promise.all([ask("jobs", earlier.selection()), ask("status")]);
			const found = jobs.filter(({ key, name }) => filter.accepts(`${key} ${name}`));
			const none = filter.text() ? "No running job matches the filter." : "No job is running. Any program that uses the onload provider appears here.";
			running.show(jobTable(found.filter(isCurrent).sort((a, b) => b.tx_bytes - a.tx_bytes)) ?? note(none),
				status.refused_files ? note("Some processes have been left out: they use another version of onload, or are too many.") : null);
			ended.show(jobTable(found.filter((job) => !isCurrent(job)).sort((a, b) => b.started - a.started)));
			earlier.showPage(page, jobTable(past));
		},
	};
}

/** @param {Activity} subject @returns {[string, Content][]} */
function activityFacts(subject) {
	const fallbacks = Object.entries(subject.fallbacks).map(([name, times]) => `${words(name)} ×${times}`);
	return [
		["State", activityState(subject)],
		["Sent", bytes(subject.tx_bytes)],
		["Sending", rate(subject.tx_rate)],
		["Resends", count(subject.resends)],
		["Stalls", count(subject.stalls)],
		["Buffers", bytes(subject.buffer_bytes)],
		["Registered", bytes(subject.pinned_bytes)],
		["Engine's share", share(subject.engine_share)],
		["Collectives", `${count(subject.collectives)}${subject.collective_failures ? `, ${count(subject.collective_failures)} failed` : ""}`],
		["Peers on a worse path", count(subject.displaced_peers)],
		["Fallbacks", fallbacks.join(", ") || "none"],
	];
}

/** @param {string} heading @param {Record<string, Calls>} calls */
function callTable(heading, calls) {
	return table(Object.entries(calls).sort(([, a], [, b]) => b.seconds - a.seconds), [
		[heading, ([name]) => (name.startsWith("MPI_") ? name : words(name))],
		["Calls", ([, row]) => count(row.calls), "number"],
		["Data", ([, row]) => bytes(row.bytes), "number"],
		["Time", ([, row]) => duration(row.seconds), "number"],
	]);
}

/** What a job and a rank both show: links, classes, rails, sizes and MPI calls. */
function breakdownPanels() {
	const [links, groups, functions] = [panel("By link and class", "half"), panel("MPI, by kind", "half"), panel("MPI, by function", "half")];
	const rails = panel("By rail", "half");
	const sizes = sizeChart();
	return {
		parts: [links, rails, sizes, groups, functions],
		/** @param {Breakdown} subject */
		show(subject) {
			const rows = Object.entries(subject.links).flatMap(([name, { classes }]) =>
				Object.entries(classes).map(([kind, traffic]) => ({ name, kind, ...traffic })));
			links.show(table(rows, [["Link", ({ name }) => name], ["Class", ({ kind }) => kind], ...trafficColumns]));
			const carried = Object.entries(subject.rails ?? {}).flatMap(([host, named]) =>
				Object.entries(named).map(([name, total]) => ({ host, name, total })));
			rails.show(table(carried, [["Node", ({ host }) => nodeLink(host)], ["Rail", ({ name }) => name], ["Sent and received", ({ total }) => bytes(total), "number"]]));
			sizes.show(subject.sizes);
			groups.show(subject.mpi ? callTable("Kind", subject.mpi.groups) : note("Start a job with onload-run --profile to see its MPI calls."));
			functions.show(subject.mpi && callTable("Function", subject.mpi.functions));
		},
	};
}

/** @param {URLSearchParams} parameters @returns {View} */
export function jobView(parameters) {
	const title = make("h1", {});
	const [summary, alerts, heat, ranks, ports] =
		[panel(""), panel("Alerts"), panel("Who sends to whom", "half"), panel("Ranks"), panel("Links that it uses")];
	const chart = historyChart("Traffic", TRAFFIC);
	const breakdown = breakdownPanels();
	return {
		parts: [title, ...[summary, alerts, chart, heat, ranks, ...breakdown.parts, ports].map(({ element }) => element)],
		async refresh() {
			const [job, { active }] = await Promise.all([ask("job", Object.fromEntries(parameters)), ask("alerts", { limit: "0" })]);
			const span = `${moment(job.started)}${job.ended ? `, for ${duration(job.ended - job.started)}` : ""}`;
			fill(title, `Job ${job.id}`, make("small", {}, `${job.name} · ${job.user} · ${job.launcher} · ${span}`));
			summary.show(facts([["Ranks", `${job.running}${job.size ? ` of ${job.size}` : ""}`], ...activityFacts(job)]),
				job.partial ? note("Some of its processes ended while the monitor was down, so their last traffic is missing.") : null,
				job.incomplete ? note("Some pairs of peers are left out, at a limit.") : null);
			alerts.show(alertTable(active.filter(({ jobs }) => jobs.some(({ key }) => key === job.key))));
			heat.show(heatMap(job.matrix) ?? note("Nothing has been sent."));
			ranks.show(rankTable(job.ranks.map((rank) => ({ ...rank, job })), ["Node", ({ host }) => nodeLink(host)]));
			breakdown.show(job);
			ports.show(job.ports.length ? note(`It sends out of ${portCount(job)}. `, link("Mark them on the map.", "fabric", jobParameters(job))) : null,
				table(job.ports, [
					...portColumns,
					["This job's data", (port) => bytes(port.job_bytes), "number"],
					["Now", (port) => rate(port.job_rate), "number"],
				]));
			await chart.refresh("job", job.key, job.ended);
		},
	};
}

/** @param {URLSearchParams} parameters @returns {View} */
export function rankView(parameters) {
	const title = make("h1", {});
	const [summary, waiting, peers] = [panel(""), panel("Waiting operations"), panel("Peers", "half")];
	const chart = historyChart("Traffic", TRAFFIC);
	const breakdown = breakdownPanels();
	return {
		parts: [title, ...[summary, waiting, chart, peers, ...breakdown.parts].map(({ element }) => element)],
		async refresh() {
			const rank = await ask("rank", Object.fromEntries(parameters));
			fill(title, rank.rank === null ? "Process" : `Rank ${rank.rank}`,
				make("small", {}, "of ", jobLink(rank.job), " on ", nodeLink(rank.host), ` · PID ${index(rank.pid)}`));
			summary.show(facts([...activityFacts(rank), ["Engine's core", index(rank.engine_cpu)], ["Adapter", rank.device ?? UNKNOWN],
				["Posted receives", count(rank.posted_receives)], ["Unexpected messages", count(rank.unexpected_messages)],
				["Pending operations", count(rank.pending_operations)]]));
			const unlisted = rank.waiting.length && rank.posted_receives + rank.pending_operations > rank.waiting.length;
			waiting.show(unlisted ? note("The provider publishes only its oldest operations.") : null, table(rank.waiting, [
				["Operation", ({ text }) => text],
				["Whole tag", ({ tag }) => tag],
				["Ignored bits", ({ ignore }) => ignore],
				["Size", (operation) => bytes(operation.bytes), "number"],
				["Waited", ({ seconds }) => duration(seconds), "number"],
			]));
			peers.show(rank.incomplete ? note("Some peers are left out: they were too many, or are no longer kept.") : null,
				table(rank.peers.sort((a, b) => b.tx_bytes - a.tx_bytes), [
					["Rank", (peer) => index(peer.rank)],
					["Node", ({ host }) => nodeLink(host)],
					["Link", (peer) => peer.link],
					["Sent", (peer) => bytes(peer.tx_bytes), "number"],
					["Received", (peer) => bytes(peer.rx_bytes), "number"],
					...rateColumns,
				]) ?? (rank.incomplete ? null : note("It has exchanged nothing.")));
			breakdown.show(rank);
			await chart.refresh("rank", `${rank.job.key}/${rank.rank ?? `pid${rank.pid}`}`, rank.job.ended);
		},
	};
}
