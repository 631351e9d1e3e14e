// The views of the fabric, of a link, of nodes and of alerts.
import { ask } from "./api.js";
import { TRAFFIC, TROUBLE, historyChart } from "./charts.js";
import { address, badge, commas, facts, fill, make, note } from "./dom.js";
import { UNKNOWN, bytes, count, rate, share, words } from "./format.js";
import { topologyMap } from "./map.js";
import { filterBox, panel, table } from "./panel.js";
import { alertTable, isCurrent, jobLink, jobTable, nodeLink, portColumns, portCount, portLink, portState, rankTable, rateColumns } from "./tables.js";

/** @param {URLSearchParams} parameters */
function routeForm(parameters) {
	const hosts = make("datalist", { id: "hosts" });
	/** @param {string} name */
	const field = (name) => {
		const input = make("input", { name, size: 12, required: true, value: parameters.get(name) ?? "" });
		input.setAttribute("list", hosts.id);
		return input;
	};
	const from = field("from");
	const to = field("to");
	const element = make("form", { className: "controls" }, make("label", {}, "Route from ", from),
		make("label", {}, "to ", to), make("button", {}, "Show"), hosts);
	element.onsubmit = (event) => {
		event.preventDefault();
		location.assign(address("fabric", { from: from.value.trim(), to: to.value.trim() }));
	};
	return { element, hosts };
}

/** The ports to mark on the map: a route's or a job's. @param {URLSearchParams} parameters */
async function markedPorts(parameters) {
	const [from, to, job] = ["from", "to", "job"].map((name) => parameters.get(name));
	if (from && to) {
		const { arrives, hops } = await ask("route", { from, to });
		return { ports: hops, text: [`From ${from} to ${to}: ${hops.length} cables. `, arrives ? null : badge("does not arrive", "bad")] };
	}
	if (!job) return null;
	const view = await ask("job", Object.fromEntries(parameters));
	return { ports: view.ports, text: ["The links of job ", jobLink(view), `: ${portCount(view)}.`] };
}

/** @param {URLSearchParams} parameters @returns {View} */
export function fabricView(parameters) {
	const map = topologyMap();
	const form = routeForm(parameters);
	const summary = make("h2", {});
	const mapPanel = make("section", { hidden: true }, summary,
		make("div", { className: "controls" }, form.element, map.close), map.parts);
	const [unswept, marked, alerts, jobs, adapters] =
		[panel("Subnet"), panel("Marked on the map"), panel("Alerts"), panel("Running jobs"), panel("This node's adapters")];
	return {
		parts: [mapPanel, ...[unswept, marked, alerts, jobs, adapters].map(({ element }) => element)],
		async refresh() {
			const [topology, { active }, list, status] = await Promise.all([ask("topology"), ask("alerts", { limit: "0" }), ask("jobs", { limit: "0" }), ask("status")]);
			const hosts = topology.nodes.filter(({ is_switch }) => !is_switch);
			mapPanel.hidden = !topology.nodes.length;
			fill(summary, `${count(hosts.length)} hosts, ${count(topology.nodes.length - hosts.length)} switches, ${count(topology.links.length)} cables`);
			fill(form.hosts, hosts.map(({ id }) => make("option", { value: id })));
			unswept.show(topology.nodes.length ? null : note(`This monitor has swept no InfiniBand subnet${status.problems.sweep ? `: ${status.problems.sweep}` : ""}.`));
			alerts.show(alertTable(active));
			jobs.show(jobTable(list.jobs.filter(isCurrent)) ?? note("No job is running."));
			adapters.show(table(topology.adapters, portColumns));
			/** @type {Awaited<ReturnType<typeof markedPorts>>} */
			let marks = null;
			try {
				marks = await markedPorts(parameters);
				marked.show(marks && note(marks.text), marks && table(marks.ports, portColumns));
			} finally {
				map.draw(topology, marks && new Set(marks.ports.map(({ id }) => id)));
			}
		},
	};
}

/** @param {Counter | undefined} counter @param {string} name */
function counterText(counter, name) {
	const value = (name.endsWith("_bytes") ? bytes : count)(counter?.value ?? null);
	return counter?.saturated ? [badge("saturated", "warn"), ` ≥ ${value}`] : value;
}

/** @param {LinkView["ends"]} ends */
function counterTable(ends) {
	return table(Object.entries(ends[0].counters), [
		["Counter", ([name]) => words(name)],
		["Tells of", ([, { meaning }]) => meaning],
		...ends.map((end) => /** @type {import("./panel.js").Column<[string, Counter]>} */ (
			[end.name, ([name]) => counterText(end.counters[name], name), "number"])),
	]);
}

/** @param {Measure} rank @param {string} host */
function endText(rank, host) {
	return [rank === null ? null : `rank ${rank} on `, nodeLink(host)];
}

/** @param {URLSearchParams} parameters @returns {View} */
export function linkView(parameters) {
	const title = make("h1", {});
	const [summary, alerts, jobs, pairs, counters] =
		[panel(""), panel("Alerts"), panel("Jobs that cross it"), panel("Ranks that cross it", "half"), panel("Counters")];
	const traffic = historyChart("Traffic", TRAFFIC);
	const nearTrouble = historyChart("Congestion and errors at this end", TROUBLE);
	const farTrouble = historyChart("Congestion and errors at the other end", TROUBLE);
	return {
		parts: [title, ...[summary, alerts, jobs, traffic, pairs, nearTrouble, farTrouble, counters].map(({ element }) => element)],
		async refresh() {
			const view = await ask("link", { port: parameters.get("port") ?? "", ...pairs.selection() });
			const [near, far] = view.ends;
			fill(title, nodeLink(near.node, near.name), far ? [" ↔ ", nodeLink(far.node, far.name)] : null);
			summary.show(facts([["State", portState(near)], ["Load", share(near.load)],
				[`Out of ${near.name}`, rate(near.tx_rate)], ["Into it", rate(near.rx_rate)],
				["Other end", far ? portLink(far) : UNKNOWN]]));
			alerts.show(alertTable(view.alerts));
			jobs.show(table(view.jobs, [
				["Job", jobLink],
				["User", (job) => job.user],
				["Out", (job) => bytes(job.out_bytes), "number"],
				["Out, now", (job) => rate(job.out_rate), "number"],
				["In", (job) => bytes(job.in_bytes), "number"],
				["In, now", (job) => rate(job.in_rate), "number"],
			]) ?? note("No known job is routed over this link."));
			pairs.showPage(view.page, view.incomplete ? note("Some pairs may be left out, at a limit.") : null, table(view.jobs.flatMap((job) => job.pairs.map((pair) => ({ job, ...pair }))), [
				["Job", ({ job }) => job.id],
				["From", (pair) => endText(pair.from_rank, pair.from_host)],
				["To", (pair) => endText(pair.to_rank, pair.to_host)],
				["Data", (pair) => bytes(pair.bytes), "number"],
				["Now", (pair) => rate(pair.rate), "number"],
			]) ?? note("None."));
			counters.show(counterTable(view.ends));
			farTrouble.element.hidden = !far;
			await Promise.all([traffic.refresh(near.series, near.id), nearTrouble.refresh(near.series, near.id),
				far && farTrouble.refresh(far.series, far.id)]);
		},
	};
}

/** @returns {View} */
export function nodesView() {
	const filter = filterBox("Find a host or switch");
	const [nodes, switches] = [panel("Hosts", "", filter), panel("Switches", "", filter)];
	async function refresh() {
		const all = await ask("nodes");
		const list = all.nodes.filter(({ host }) => filter.accepts(host));
		switches.show(table(all.switches.filter(({ id, name }) => filter.accepts(id, name)), [
			["Switch", ({ id, name }) => nodeLink(id, name)],
			["GUID", ({ id }) => id],
			["State", ({ answers }) => (answers ? badge("answers", "good") : badge("does not answer", "bad"))],
		]));
		nodes.show(table(list, [
			["Node", ({ host }) => nodeLink(host)],
			["Jobs", ({ jobs }) => commas(Object.values(jobs).map(jobLink))],
			["Ranks", ({ running, unknown }) => count(unknown ? null : running), "number"],
			...rateColumns,
			["Port", ({ port }) => (port ? [portState(port), " ", portLink(port)] : UNKNOWN)],
			["Load", ({ port }) => share(port?.load ?? null), "number"],
		]) ?? note("No host matches the filter."));
	}
	return { parts: [make("div", { className: "controls" }, make("h1", {}, "Nodes"), filter.element), nodes.element, switches.element], refresh };
}

/** @param {URLSearchParams} parameters @returns {View} */
export function nodeView(parameters) {
	const title = make("h1", {});
	const [ranks, ports] = [panel("Ranks"), panel("Ports")];
	const [ofJobs, ofPort] = [historyChart("Traffic of its jobs", TRAFFIC), historyChart("Traffic of its first port", TRAFFIC)];
	return {
		parts: [title, ...[ranks, ports, ofJobs, ofPort].map(({ element }) => element)],
		async refresh() {
			const view = await ask("node", { node: parameters.get("node") ?? "" });
			const [port] = view.ports;
			fill(title, view.name, make("small", {}, view.is_switch ? "switch" : "node"));
			ranks.show(rankTable(view.ranks, ["Job", ({ job }) => jobLink(job)]));
			ports.show(table(view.ports, portColumns));
			ofJobs.element.hidden = view.is_switch;
			ofPort.element.hidden = view.is_switch || !port;
			if (view.is_switch) return;
			await Promise.all([ofJobs.refresh("node", view.name), port && ofPort.refresh(port.series, port.id)]);
		},
	};
}

/** @returns {View} */
export function alertsView() {
	const [active, past] = [panel("Active"), panel("Cleared")];
	return {
		parts: [make("h1", {}, "Alerts"), active.element, past.element],
		async refresh() {
			const alerts = await ask("alerts", past.selection());
			active.show(alertTable(alerts.active) ?? note("Nothing is past a threshold."));
			past.showPage(alerts.page, alertTable(alerts.past));
		},
	};
}
