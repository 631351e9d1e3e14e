// The tables and cells that several views share.
import { badge, commas, link, table } from "./dom.js";
import { UNKNOWN, bytes, count, duration, index, moment, rate, share, words } from "./format.js";

/** A shorter wait is ordinary. */
const NOTABLE_WAIT_SECONDS = 3;

/** @param {JobName} job */
export function jobLink(job) {
	return link(job.name ? `${job.id} (${job.name})` : job.id, "job", { job: job.key });
}

/** @param {string} node @param {string} text */
export function nodeLink(node, text = node) {
	return link(text, "node", { node });
}

/** @param {PortName} port */
export function portLink(port) {
	return link(port.name, "link", { port: port.id });
}

/** @param {Activity & Partial<Rank>} subject */
export function activityState(subject) {
	const waited = subject.stalled_seconds ?? 0;
	const call = subject.call ? ` in ${subject.call.name}` : "";
	const oldest = subject.waiting?.[0];
	if (!subject.running) return badge("ended");
	if (waited < NOTABLE_WAIT_SECONDS) return [badge("running", "good"), call];
	return [badge(`waits ${duration(waited)}`, "warn"), call, oldest ? ` for ${oldest.text}` : null];
}

/** @param {Port} port */
export function portState(port) {
	if (port.state !== "active") return badge(port.state, port.state === "unknown" ? "" : "bad");
	if (port.lanes && port.lanes < (port.expected_lanes ?? 0))
		return badge(`${port.lanes} of ${port.expected_lanes} lanes`, "warn");
	return badge(port.capacity ? `${Math.round(port.capacity * 8e-9)} Gb/s` : "active", "good");
}

/** @type {import("./dom.js").Column<Rates>[]} */
export const rateColumns = [
	["Sending", (row) => rate(row.tx_rate), "number"],
	["Receiving", (row) => rate(row.rx_rate), "number"],
];

/** @type {import("./dom.js").Column<Traffic>[]} */
export const trafficColumns = [
	["Sent", (row) => bytes(row.tx_bytes), "number"],
	["Messages", (row) => count(row.tx_messages), "number"],
	["Received", (row) => bytes(row.rx_bytes), "number"],
	["Messages", (row) => count(row.rx_messages), "number"],
];

/** @type {import("./dom.js").Column<Port>[]} */
export const portColumns = [
	["Port", portLink],
	["To", (port) => (port.peer ? nodeLink(port.peer.node, port.peer.name) : UNKNOWN)],
	["State", portState],
	["Load", (port) => share(port.load), "number"],
	...rateColumns,
	["Congestion/s", (port) => count(port.congestion_rate), "number"],
	["Errors/s", (port) => count(port.error_rate), "number"],
];

/** @param {Job[]} jobs */
export function jobTable(jobs) {
	return table(jobs, [
		["Job", jobLink],
		["User", (job) => job.user],
		["State", activityState],
		["Started", (job) => moment(job.started)],
		["Ranks", (job) => count(job.running || job.size), "number"],
		["Sent", (job) => bytes(job.tx_bytes), "number"],
		...rateColumns,
		["Resends", (job) => count(job.resends), "number"],
	]);
}

/** @param {Rank} rank @param {JobName} job */
function rankLink(rank, job) {
	if (rank.rank !== null) return link(String(rank.rank), "rank", { job: job.key, rank: String(rank.rank) });
	if (rank.pid !== null) return link(`PID ${rank.pid}`, "rank", { job: job.key, pid: String(rank.pid) });
	return `${rank.running} running`;
}

/**
 * Those that have waited longest come first.
 * @param {(Rank & {job: JobName})[]} ranks
 * @param {import("./dom.js").Column<Rank & {job: JobName}>} where
 */
export function rankTable(ranks, where) {
	/** @param {Rank} rank */
	const waited = (rank) => Math.floor((rank.stalled_seconds ?? 0) / NOTABLE_WAIT_SECONDS);
	return table([...ranks].sort((a, b) => waited(b) - waited(a)), [
		["Rank", (rank) => rankLink(rank, rank.job)],
		where,
		["State", activityState],
		["Sent", (rank) => bytes(rank.tx_bytes), "number"],
		["Received", (rank) => bytes(rank.rx_bytes), "number"],
		...rateColumns,
		["Unexpected", (rank) => count(rank.unexpected_messages), "number"],
		["Engine's share", (rank) => share(rank.engine_share), "number"],
		["Engine's core", (rank) => index(rank.engine_cpu), "number"],
	]);
}

/** @param {string} kind */
export function isDamage(kind) {
	return ["errors", "link_down", "unreachable", "peer_failed"].includes(kind);
}

/** @param {Alert} alert */
function alertValue(alert) {
	if (alert.value === null) return null;
	if (alert.kind === "stalled") return ` (${duration(alert.value)})`;
	if (alert.kind === "congestion") return ` (${count(Math.round(alert.value))}/s)`;
	return alert.kind === "errors" ? ` (${count(alert.value)})` : null;
}

/** @param {Alert[]} alerts */
export function alertTable(alerts) {
	return table(alerts, [
		["Kind", (alert) => badge(words(alert.kind), isDamage(alert.kind) ? "bad" : "warn")],
		["What", (alert) => [alert.port ? link(alert.text, "link", { port: alert.port }) : alert.text, alertValue(alert)]],
		["Jobs", (alert) => commas(alert.jobs.map(jobLink))],
		["Raised", (alert) => moment(alert.raised), "number"],
		["Lasted", (alert) => duration(Math.max((alert.cleared ?? Date.now() / 1000) - alert.raised, 1)), "number"],
	]);
}
