// The tables and cells that several views share.
import { now } from "./api.js";
import { badge, commas, link } from "./dom.js";
import { UNKNOWN, bytes, count, duration, index, moment, rate, share, words } from "./format.js";
import { table } from "./panel.js";

/** A shorter wait is ordinary. */
const NOTABLE_WAIT_SECONDS = 3;

/** Launchers use an id again, so a job that is over is known by a time too. @param {JobName} job @returns {Record<string, string>} */
export function jobParameters({ key, ended }) {
	return ended ? { job: key, at: String(ended) } : { job: key };
}

/** @param {JobName} job */
export function jobLink(job) {
	return link(job.name ? `${job.id} (${job.name})` : job.id, "job", jobParameters(job));
}

/** @param {string} node @param {string} text */
export function nodeLink(node, text = node) {
	return link(text, "node", { node });
}

/** @param {PortName} port */
export function portLink(port) {
	return link(port.name, "link", { port: port.id });
}

/** @param {Activity & Partial<Rank> & {partial?: boolean}} subject */
export function activityState(subject) {
	const waited = subject.stalled_seconds ?? 0;
	const call = subject.call ? ` in ${subject.call.name}` : "";
	const doubt = subject.unknown ? [badge("unknown"), subject.running ? " on some nodes, else " : " since its monitor cannot be read"] : null;
	if (!subject.running) return doubt ?? [badge("ended"), subject.partial ? " while the monitor was down" : null];
	if (waited < NOTABLE_WAIT_SECONDS) return [doubt, badge("running", "good"), call];
	return [doubt, badge(`stalled ${duration(waited)}`, "warn"), call, subject.waits_for ? ` waiting for ${subject.waits_for}` : null];
}

/** Whether it may be running. @param {Activity} subject */
export function isCurrent({ running, unknown }) {
	return running > 0 || Boolean(unknown);
}

/** @param {Port} port */
export function portState(port) {
	if (port.state !== "active") return badge(port.state, port.state === "unknown" ? "" : "bad");
	if (port.lanes && port.lanes < (port.expected_lanes ?? 0))
		return badge(`${port.lanes} of ${port.expected_lanes} lanes`, "warn");
	return badge(port.capacity ? `${Math.round(port.capacity * 8e-9)} Gb/s` : "active", "good");
}

/** @type {import("./panel.js").Column<Rates>[]} */
export const rateColumns = [
	["Sending", (row) => rate(row.tx_rate), "number"],
	["Receiving", (row) => rate(row.rx_rate), "number"],
];

/** @type {import("./panel.js").Column<Traffic>[]} */
export const trafficColumns = [
	["Sent", (row) => bytes(row.tx_bytes), "number"],
	["Messages", (row) => count(row.tx_messages), "number"],
	["Received", (row) => bytes(row.rx_bytes), "number"],
	["Messages", (row) => count(row.rx_messages), "number"],
];

/** @type {import("./panel.js").Column<Port>[]} */
export const portColumns = [
	["Port", portLink],
	["To", (port) => (port.peer ? nodeLink(port.peer.node, port.peer.name) : UNKNOWN)],
	["State", portState],
	["Load", (port) => share(port.load), "number"],
	...rateColumns,
	["Congestion/s", (port) => count(port.congestion_rate), "number"],
	["Errors/s", (port) => count(port.error_rate), "number"],
];

/** A past job keeps only its busiest ports. @param {JobView} job */
export function portCount({ ports, port_count }) {
	return `${count(port_count)} ports${ports.length < port_count ? `, of which the busiest ${ports.length} were kept` : ""}`;
}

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
	if (rank.rank !== null) return link(String(rank.rank), "rank", { ...jobParameters(job), rank: String(rank.rank) });
	if (rank.pid !== null) return link(`PID ${rank.pid}`, "rank", { ...jobParameters(job), pid: String(rank.pid) });
	return rank.unknown ? UNKNOWN : `${rank.running} running`;
}

/**
 * Those that have waited longest come first. Those in a collective come last, since they wait for
 * one of the others.
 * @param {(Rank & {job: JobName})[]} ranks
 * @param {import("./panel.js").Column<Rank & {job: JobName}>} where
 */
export function rankTable(ranks, where) {
	/** @param {Rank} rank */
	const waited = (rank) => Math.floor((rank.stalled_seconds ?? 0) / NOTABLE_WAIT_SECONDS) * (rank.in_collective ? -1 : 1);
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

/** As they were when the alert was raised, if it is over. @param {Alert} alert */
function alertJobs({ jobs, raised, cleared }) {
	return jobs.map((job) => ({ ...job, ended: cleared ? raised : null }));
}

/** Of another monitor's alert, only the job or the node can be shown here. @param {Alert} alert */
function subjectLink(alert) {
	const { text, port, rank, pid } = alert;
	const [job] = alertJobs(alert);
	if (port) return link(text, "link", { port });
	if (!alert.user || !job) return nodeLink(alert.kind === "unreachable" ? alert.subject : alert.monitor, text);
	if (rank !== undefined) return link(text, "rank", { ...jobParameters(job), rank: String(rank) });
	if (pid !== undefined) return link(text, "rank", { ...jobParameters(job), pid: String(pid) });
	return link(text, "job", jobParameters(job));
}

/** @param {Alert[]} alerts */
export function alertTable(alerts) {
	return table(alerts, [
		["Kind", (alert) => badge(words(alert.kind), isDamage(alert.kind) ? "bad" : "warn")],
		["What", (alert) => [subjectLink(alert), alertValue(alert), alert.more_alerts ? `; ${alert.more_alerts} more of this job are not listed` : null]],
		["Jobs", (alert) => [commas(alertJobs(alert).map(jobLink)), alert.more_jobs ? " and more" : null]],
		["Raised", (alert) => moment(alert.raised), "number"],
		["Lasted", (alert) => duration(Math.max((alert.cleared ?? now()) - alert.raised, 1)), "number"],
	]);
}
