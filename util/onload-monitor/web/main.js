// Opens the view that the address names, and keeps it up to date.
import { Refusal, Unreachable, ask, session } from "./api.js";
import { destroyCharts } from "./charts.js";
import { alertsView, fabricView, linkView, nodeView, nodesView } from "./fabric-views.js";
import { duration } from "./format.js";
import { jobView, jobsView, rankView } from "./job-views.js";

/** @type {Map<string, [tab: string, open: (parameters: URLSearchParams) => View]>} */
const VIEWS = new Map([
	["fabric", ["fabric", fabricView]],
	["link", ["fabric", linkView]],
	["jobs", ["jobs", jobsView]],
	["job", ["jobs", jobView]],
	["rank", ["jobs", rankView]],
	["nodes", ["nodes", nodesView]],
	["node", ["nodes", nodeView]],
	["alerts", ["alerts", alertsView]],
]);

/** @param {string} selector */
function find(selector) {
	return /** @type {HTMLElement & {value: string, checked: boolean}} */ (document.querySelector(selector));
}

/** @param {string} selector @param {string} text hides the element if empty */
function say(selector, text) {
	if (find(selector).textContent !== text) find(selector).textContent = text;
	find(selector).hidden = !text;
}

/** A view may take long to come, so the status is asked for apart from it, and must come soon. */
const HEARTBEAT_MS = 1000;
const HEARTBEAT_TIMEOUT_SECONDS = 3;

/** @type {View | null} */
let view = null;
let timer = 0;
let period = 2000;
/** When the open view was last brought up to date, by the browser's clock; 0: never. */
let shownAt = 0;
/** What the last heartbeat and the last refresh failed with. @type {{heartbeat: unknown, refresh: unknown}} */
const failures = { heartbeat: null, refresh: null };
let monitorProblems = "";

/** @param {string} clause */
function sentence(clause) {
	return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;
}

/** @param {Routes["status"]} status */
function problemsOf({ problems, time, interval, sampled_at, cluster_read_at, subnet }) {
	const clusterAge = cluster_read_at === null ? "" : `, so the cluster's jobs are as they were ${duration(time - cluster_read_at)} ago`;
	return [
		problems.cluster && `${problems.cluster}${clusterAge}`,
		problems.sweep && subnet && `the map is not current: ${problems.sweep}`,
		problems.history && `cannot write the history: ${problems.history}`,
		time - sampled_at > 3 * interval + 5 && `the last sample is ${duration(time - sampled_at)} old`,
	].filter(Boolean).map((problem) => sentence(String(problem))).join(" ");
}

/** @param {number} [seconds] @returns {Promise<void>} */
async function refreshStatus(seconds) {
	const status = await ask("status", {}, seconds);
	const scope = status.has_cluster ? find("#scope").value : "node";
	if (scope !== session.scope) {
		session.scope = scope;
		return refreshStatus(seconds);
	}
	session.clockOffset = status.time - Date.now() / 1000;
	period = Math.min(Math.max(1000 * status.interval, 1000), 10000);
	find("#scope-choice").hidden = !status.has_cluster;
	say("#status", status.only_user === null ? status.host : `${status.host}, the jobs of ${status.only_user}`);
	say("#alert-count", status.alerts ? String(status.alerts) : "");
	monitorProblems = problemsOf(status);
	failures.heartbeat = null;
}

function needsToken() {
	return Object.values(failures).some((failure) => failure instanceof Refusal && failure.status === 401);
}

/** @param {unknown} failure */
function explain(failure) {
	if (needsToken()) return sessionStorage.getItem("token") === null ? "" : "That token was refused.";
	if (failure instanceof Unreachable) return `The monitor cannot be reached: ${failure.message}.`;
	return failure instanceof Refusal ? sentence(failure.message) : `The page has failed: ${failure}.`;
}

function showProblems() {
	const failure = failures.heartbeat ?? failures.refresh;
	const isOld = shownAt > 0 && (failure !== null || find("#paused").checked);
	const age = isOld ? `What is shown is ${duration(Math.max((Date.now() - shownAt) / 1000, 1))} old.` : "";
	const isAnswering = !(failure instanceof Unreachable) && !needsToken();
	say("#problem", [failure && explain(failure), isAnswering && monitorProblems, age].filter(Boolean).join(" "));
	find("main").classList.toggle("stale", failure !== null);
	find("#sign-in").hidden = !needsToken();
}

async function beat() {
	if (!document.hidden && !needsToken()) {
		await refreshStatus(HEARTBEAT_TIMEOUT_SECONDS).catch((error) => {
			failures.heartbeat = error;
		});
	}
	showProblems();
	window.setTimeout(beat, HEARTBEAT_MS);
}

/** One refresh of a view runs at a time, so that a late answer cannot replace a newer one. */
let refreshing = Promise.resolve();

/** @param {View} shown */
async function refresh(shown) {
	let failure = null;
	if (shown !== view) return;
	try {
		await refreshStatus();
		await shown.refresh();
	} catch (error) {
		failure = error;
	}
	if (shown !== view) return;
	failures.refresh = failure;
	if (!failure) shownAt = Date.now();
	showProblems();
	find("main").ariaBusy = "false";
	if (!needsToken()) schedule();
}

function refreshNow() {
	const shown = view;
	window.clearTimeout(timer);
	if (shown) refreshing = refreshing.then(() => refresh(shown));
}

function schedule() {
	window.clearTimeout(timer);
	timer = window.setTimeout(() => (document.hidden || find("#paused").checked ? schedule() : refreshNow()), period);
}

function open() {
	const [, name = "", query] = /^#\/(\w+)\??(.*)/.exec(location.hash) ?? [];
	const [tab, build] = VIEWS.get(name) ?? ["fabric", fabricView];
	for (const link of document.querySelectorAll("nav a"))
		link.ariaCurrent = link.getAttribute("href") === `#/${tab}` ? "page" : null;
	destroyCharts();
	view = build(new URLSearchParams(query));
	shownAt = 0;
	failures.refresh = null;
	refreshing = Promise.resolve();
	find("main").ariaBusy = "true";
	find("main").replaceChildren(...view.parts);
	refreshNow();
}

if ("d3" in window && "Chart" in window) {
	window.onhashchange = find("#scope").onchange = open;
	find("#sign-in").onsubmit = (event) => {
		event.preventDefault();
		sessionStorage.setItem("token", find("#token").value.trim());
		find("#token").value = "";
		failures.heartbeat = null;
		open();
	};
	window.addEventListener("askagain", refreshNow);
	document.onvisibilitychange = find("#paused").onchange = () => {
		if (!document.hidden && !find("#paused").checked && !needsToken()) refreshNow();
	};
	open();
	window.setTimeout(beat, HEARTBEAT_MS);
} else {
	say("#problem", "The monitor's machine lacks D3 or Chart.js: install node-d3 and libjs-chart.js.");
}
